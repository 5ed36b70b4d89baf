// Package quota meters clients' bytes against Kafka's client quotas. Each node meters for itself, as in Kafka.
// It starts no goroutine, and a cluster with no quotas takes no lock here.
package quota

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"shadowlog/shadowindex"
)

// The keys of the quotas, each in bytes a second. Kafka does not have the last.
const (
	Produce = "producer_byte_rate"
	Fetch   = "consumer_byte_rate"
	Cold    = "cold_read_byte_rate"
)

// Keys lists the quotas that can be set.
var Keys = []string{Produce, Fetch, Cold}

const (
	// A client that has been idle may use this much time's worth at once.
	burst = time.Second
	// MaxThrottle bounds one wait. What is still owed then makes the next.
	MaxThrottle = 5 * time.Minute
	// Past this many busy meters, further clients share one for each quota.
	maxMeters = 100_000
)

// precedence is Kafka's order of user and client ID, the most specific first.
var precedence = [...][2]shadowindex.Scope{
	{shadowindex.Named, shadowindex.Named}, {shadowindex.Named, shadowindex.Default}, {shadowindex.Named, shadowindex.Unnamed},
	{shadowindex.Default, shadowindex.Named}, {shadowindex.Default, shadowindex.Default}, {shadowindex.Default, shadowindex.Unnamed},
	{shadowindex.Unnamed, shadowindex.Named}, {shadowindex.Unnamed, shadowindex.Default},
}

// Meters are a node's. The zero value is ready.
type Meters struct {
	mu    sync.Mutex
	debts map[meterID]debt
	swept time.Time
}

type debt struct {
	// paidBy is when the bytes so far will have been paid for.
	paidBy time.Time
	// rate is the one that it was run up at.
	rate float64
}

// meterID has a hash, since a client ID can have 32 KiB.
type meterID struct {
	key   string
	party uint64
}

var seed = maphash.MakeSeed()

// Meter is one quota of one client. The zero value has no limit.
type Meter struct {
	meters *Meters
	id     meterID
	rate   float64
}

// For returns the meter of the most specific quota with this key.
func (m *Meters) For(quotas []shadowindex.Quota, key, user string, clientID []byte) Meter {
	if len(quotas) == 0 {
		return Meter{}
	}
	names := [2]string{user, string(clientID)}
	for _, scopes := range precedence {
		var parties [2]shadowindex.Party
		var metered [2]shadowindex.Party
		for i, scope := range scopes {
			if parties[i].Scope = scope; scope == shadowindex.Named {
				parties[i].Name = names[i]
			}
			if scope != shadowindex.Unnamed {
				metered[i] = shadowindex.Party{Scope: shadowindex.Named, Name: names[i]}
			}
		}
		if i, found := slices.BinarySearchFunc(quotas, shadowindex.Quota{User: parties[0], Client: parties[1], Key: key}, shadowindex.Quota.Compare); found {
			return Meter{m, meterID{key, maphash.Comparable(seed, metered)}, max(1, quotas[i].Value)}
		}
	}
	return Meter{}
}

// Cap bounds the bytes of one reply, so that a throttle stays short.
func (m Meter) Cap(bytes int) int {
	if m.meters == nil {
		return bytes
	}
	return int(min(float64(bytes), m.rate*burst.Seconds()))
}

// Spend counts bytes, and returns how long the client must now wait. With none it only asks.
func (m Meter) Spend(bytes int) time.Duration {
	if m.meters == nil {
		return 0
	}
	m.meters.mu.Lock()
	defer m.meters.mu.Unlock()
	now := time.Now()
	id := m.meters.place(m.id, now)
	old := m.meters.debts[id]
	owed := (max(0, old.paidBy.Sub(now).Seconds())*old.rate + float64(bytes)) / m.rate
	// A year of debt is as good as any more, which could overflow.
	until := time.Duration(min(owed, 365*24*3600) * float64(time.Second))
	m.meters.debts[id] = debt{now.Add(until), m.rate}
	return min(max(0, until-burst), MaxThrottle).Truncate(time.Millisecond)
}

// place forgets meters that are paid up, and returns the ID to count under.
func (m *Meters) place(id meterID, now time.Time) meterID {
	if m.debts == nil {
		m.debts = map[meterID]debt{}
	}
	if _, known := m.debts[id]; known {
		return id
	}
	if now.Sub(m.swept) > burst {
		maps.DeleteFunc(m.debts, func(_ meterID, d debt) bool { return d.paidBy.Before(now) })
		m.swept = now
	}
	if len(m.debts) >= maxMeters {
		id.party = 0
	}
	return id
}
