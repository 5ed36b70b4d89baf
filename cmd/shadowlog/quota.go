package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/quota"
)

// quotaFlags are in the order of quota.Keys.
var quotaFlags = []string{"produce", "fetch", "cold-read"}

type quotaTool struct {
	kafkaClient
	json bool
}

// listedQuota is a line of --json. A name is * for the default, and missing if the quota is not for one.
type listedQuota struct {
	User     string             `json:"user,omitzero"`
	ClientID string             `json:"client_id,omitzero"`
	Rates    map[string]float64 `json:"rates"`
}

func newQuota() *cobra.Command {
	t := &quotaTool{}
	cmd := t.group("quota", "Limit clients' bytes a second")
	list := &cobra.Command{Use: "list", Short: "Show the quotas", Example: "  shadowlog quota list", Args: cobra.NoArgs, RunE: t.list}
	list.Flags().BoolVar(&t.json, "json", false, "print a line of JSON for each")
	set := &cobra.Command{
		Use: "set [USER]", Short: "Set or remove the quotas of a user, a client ID, or the two together", Args: cobra.MaximumNArgs(1), RunE: t.set,
		Long:    "Set or remove the quotas of a user, a client ID, or the two together. They hold on each node.\n\nThe name * is each one that has no quota of its own.",
		Example: "  shadowlog quota set alice --produce 10MiB --cold-read 50MiB\n  shadowlog quota set '*' --fetch 100MiB\n  shadowlog quota set --client-id backfill --fetch none",
	}
	set.Flags().String("client-id", "", "the client's `ID`")
	for i, usage := range []string{"that it may produce", "that it may fetch", "that it may fetch from the bucket or its cache"} {
		set.Flags().String(quotaFlags[i], "", "`bytes` a second "+usage+", or none")
	}
	cmd.AddCommand(list, set)
	return cmd
}

func (t *quotaTool) list(cmd *cobra.Command, _ []string) error {
	resp, err := request[*kmsg.DescribeClientQuotasResponse](cmd.Context(), &t.kafkaClient, kmsg.NewPtrDescribeClientQuotasRequest())
	if err != nil {
		return err
	}
	text, err := []byte("USER\tCLIENT ID\tPRODUCE\tFETCH\tCOLD READ\n"), refusal(resp.ErrorCode, resp.ErrorMessage)
	for i := 0; err == nil && i < len(resp.Entries); i++ {
		q := listed(resp.Entries[i])
		if text = append(text, q.row()...); t.json {
			err = writeJSON(cmd.OutOrStdout(), q)
		}
	}
	if err != nil || t.json {
		return err
	}
	return writeTable(cmd.OutOrStdout(), string(text))
}

func listed(entry kmsg.DescribeClientQuotasResponseEntry) listedQuota {
	q := listedQuota{Rates: map[string]float64{}}
	for _, half := range entry.Entity {
		if name := *cmp.Or(half.Name, new("*")); half.Type == "user" {
			q.User = name
		} else {
			q.ClientID = name
		}
	}
	for _, v := range entry.Values {
		q.Rates[v.Key] = v.Value
	}
	return q
}

func (q listedQuota) row() string {
	cells := []string{cmp.Or(printable(q.User), "-"), cmp.Or(printable(q.ClientID), "-")}
	for _, key := range quota.Keys {
		cell := "-"
		if rate, set := q.Rates[key]; set {
			cell = humanize.IBytes(uint64(rate)) + "/s"
		}
		cells = append(cells, cell)
	}
	return strings.Join(cells, "\t") + "\n"
}

func (t *quotaTool) set(cmd *cobra.Command, args []string) error {
	var entry kmsg.AlterClientQuotasRequestEntry
	name := func(kind, name string) {
		half := kmsg.AlterClientQuotasRequestEntryEntity{Type: kind}
		if name != "*" {
			half.Name = &name
		}
		entry.Entity = append(entry.Entity, half)
	}
	for _, user := range args {
		user, err := userOf(user)
		if err != nil {
			return err
		}
		name("user", user)
	}
	if flag := cmd.Flag("client-id"); flag.Changed {
		name("client-id", flag.Value.String())
	}
	for i, key := range quota.Keys {
		flag := cmd.Flag(quotaFlags[i])
		if !flag.Changed {
			continue
		}
		var rate size
		text := strings.TrimSuffix(flag.Value.String(), "/s")
		if text != "none" && (rate.Set(text) != nil || rate < 1) {
			return fmt.Errorf("--%s is %q: write a size such as 10MiB, or none", flag.Name, text)
		}
		entry.Ops = append(entry.Ops, kmsg.AlterClientQuotasRequestEntryOp{Key: key, Value: float64(rate), Remove: text == "none"})
	}
	if len(entry.Entity) == 0 || len(entry.Ops) == 0 {
		return errors.New("give a user or --client-id, and --produce, --fetch or --cold-read")
	}
	resp, err := request[*kmsg.AlterClientQuotasResponse](cmd.Context(), &t.kafkaClient, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{entry}})
	for i := 0; err == nil && i < len(resp.Entries); i++ {
		err = refusal(resp.Entries[i].ErrorCode, resp.Entries[i].ErrorMessage)
	}
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "Done. It holds from each client's next request.")
	}
	return err
}
