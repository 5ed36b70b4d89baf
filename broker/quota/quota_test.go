package quota

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

func party(name string) shadowindex.Party {
	if scope, special := map[string]shadowindex.Scope{"": shadowindex.Unnamed, "*": shadowindex.Default}[name]; special {
		return shadowindex.Party{Scope: scope}
	}
	return shadowindex.Party{Scope: shadowindex.Named, Name: name}
}

func quotaOf(user, client string, rate float64) shadowindex.Quota {
	return shadowindex.Quota{User: party(user), Client: party(client), Key: Produce, Value: rate}
}

func TestTheMostSpecificQuotaHolds(t *testing.T) {
	var quotas []shadowindex.Quota
	for i, names := range [][2]string{{"", "*"}, {"", "app"}, {"*", ""}, {"*", "*"}, {"*", "app"}, {"alice", ""}, {"alice", "*"}, {"alice", "app"}} {
		quotas = access.Sorted(append(quotas, quotaOf(names[0], names[1], float64(i+1)), quotaOf("bob", "app", 99)))
		if got := new(Meters).For(quotas, Produce, "alice", []byte("app")).rate; got != float64(i+1) {
			t.Errorf("with %q added the rate is %v", names, got)
		}
	}
	if wait := new(Meters).For(quotas, Fetch, "alice", []byte("app")).Spend(1 << 30); wait != 0 {
		t.Errorf("a quota of another key makes it wait %s", wait)
	}
}

func TestAMeterIsSharedByAllThatItsQuotaDoesNotName(t *testing.T) {
	for names, want := range map[[2]string][2]bool{{"*", ""}: {false, true}, {"", "*"}: {true, false}, {"*", "*"}: {false, false}} {
		m, quotas := new(Meters), []shadowindex.Quota{quotaOf(names[0], names[1], 1)}
		m.For(quotas, Produce, "alice", []byte("app")).Spend(1000)
		if got := [2]bool{m.For(quotas, Produce, "bob", []byte("app")).Spend(0) > 0, m.For(quotas, Produce, "alice", []byte("other")).Spend(0) > 0}; got != want {
			t.Errorf("%q: another user and another client ID wait: %v, want %v", names, got, want)
		}
	}
}

func TestAClientThatWaitsAsToldGetsItsRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, quotas, began := new(Meters), []shadowindex.Quota{quotaOf("alice", "", 1000)}, time.Now()
		for range 100 {
			time.Sleep(m.For(quotas, Produce, "alice", nil).Spend(250))
		}
		if took := time.Since(began).Round(10 * time.Millisecond); took != 25*time.Second-burst {
			t.Errorf("25,000 bytes took %s", took)
		}
		if wait := m.For(quotas, Produce, "alice", nil).Spend(1 << 30); wait != MaxThrottle {
			t.Errorf("a large debt makes it wait %s", wait)
		}
		quotas[0].Value = 1 << 40
		if wait := m.For(quotas, Produce, "alice", nil).Spend(0); wait != 0 {
			t.Errorf("once the quota is raised it still waits %s", wait)
		}
	})
}

func TestEverNewClientIDsTakeBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, quotas := new(Meters), []shadowindex.Quota{quotaOf("", "*", 1)}
		for i := range maxMeters + 100 {
			m.For(quotas, Produce, "", fmt.Append(nil, i)).Spend(10)
		}
		full := len(m.debts)
		time.Sleep(time.Hour)
		if m.For(quotas, Produce, "", nil).Spend(1); full != maxMeters+1 || len(m.debts) != 1 {
			t.Errorf("there were %d meters, and %d once they were paid up", full, len(m.debts))
		}
	})
}
