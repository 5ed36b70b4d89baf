package main

import (
	"testing"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
)

func TestQuotasAreSetListedAndRemoved(t *testing.T) {
	o := startOperator(t)
	o.prints("quota list")
	o.run("quota set alice --produce 10MiB --cold-read 50MiB/s")
	o.run("quota set User:alice --client-id backfill --fetch 1KiB")
	o.run("quota set * --fetch 100MiB")
	o.run("quota set --client-id * --produce 512")
	o.prints("quota list", "alice - 10 MiB/s - 50 MiB/s", "alice backfill - 1.0 KiB/s -", "* - - 100 MiB/s -", "- * 512 B/s - -")

	o.run("quota set alice --produce none --fetch 2KiB")
	o.run("quota set alice --client-id backfill --fetch none")
	o.run("quota set * --fetch none")
	o.prints("quota list --json", `{"user":"alice","rates":{"cold_read_byte_rate":52428800,"consumer_byte_rate":2048}}`, `{"client_id":"*","rates":{"producer_byte_rate":512}}`)
}

func TestBadQuotaCommandsSayWhatToDo(t *testing.T) {
	o := startOperator(t)
	o.node.Dial().Login(auth.Admin).AddUser("bob")
	asBob := " --user bob --password-file " + authtest.File(t, brokertest.PasswordOf("bob"))
	for _, rate := range []string{"", "0", "-1", "fast", "auto", "1,5MB", "100EiB"} {
		o.refuses("quota set alice --fetch 1MiB --produce="+rate, "--produce is", "such as 10MiB, or none")
	}
	o.refuses("quota set alice", "--produce, --fetch or --cold-read")
	o.refuses("quota set --produce 1MiB", "give a user or --client-id")
	o.refuses("quota set alice bob --produce 1MiB", "at most 1 arg")
	o.refuses("quota set User: --produce 1MiB", "empty")
	o.refuses("quota set bob --produce 1GiB"+asBob, "User:bob")
	o.refuses("quota list"+asBob, "User:bob")
	o.prints("quota list")
}
