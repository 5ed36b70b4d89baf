package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/broker/route"
	"shadowlog/internal/schema"
	"shadowlog/shadowindex"
)

func TestAFloodOfMissesSharesFewRoundsThatEachBeganAfterItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRounds(pollsPerSecond)
		var truth, seen, runs atomic.Int64
		look := func(context.Context) error {
			runs.Add(1)
			now := truth.Load()
			time.Sleep(time.Millisecond)
			seen.Store(now)
			return nil
		}
		var group sync.WaitGroup
		for range 2000 {
			time.Sleep(time.Millisecond)
			group.Go(func() {
				written := truth.Add(1)
				if err := r.join(t.Context(), pollPatience, look); err != nil || seen.Load() < written {
					t.Errorf("after change %d a caller saw %d, %v", written, seen.Load(), err)
				}
			})
		}
		if group.Wait(); runs.Load() > roundBurst+2*pollsPerSecond+1 {
			t.Errorf("two seconds had %d rounds", runs.Load())
		}
	})
}

func TestACallerThatGivesUpFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRounds(syncsPerSecond)
		var group sync.WaitGroup
		r.turn <- struct{}{}
		group.Go(func() {
			if err := r.join(t.Context(), time.Second, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the first got %v", err)
			}
		})
		synctest.Wait()
		group.Go(func() {
			if err := r.join(t.Context(), time.Minute, func(context.Context) error { return nil }); err != nil {
				t.Errorf("the second got %v", err)
			}
		})
		synctest.Wait()
		<-r.turn
		group.Wait()
	})
}

func TestTheCacheKeepsWhatWasLastUsed(t *testing.T) {
	p := newParser(6 * entryCost)
	parse := func(i int) digest {
		src, _ := new(snapshot).source(schema.JSON, fmt.Sprintf(`{"maximum":%d}`, i), nil)
		if _, err := p.parse(t.Context(), src); err != nil {
			t.Fatal(err)
		}
		return src.digest
	}
	often, once := parse(0), parse(1)
	for i := range 10 {
		if parse(i + 2); p.cached(often) == nil {
			t.Fatal("a schema in use was dropped")
		}
	}
	if p.cached(once) != nil || len(p.entries) != 3 {
		t.Errorf("the cache has %d schemas", len(p.entries))
	}
}

// bulky is a short text that takes about a MiB once it is parsed.
func bulky(t *testing.T, p *parser, i int) schema.Schema {
	src, _ := new(snapshot).source(schema.JSON, fmt.Sprintf(`{"pattern":"%d%s"}`, i, strings.Repeat("a{1000}", 9)), nil)
	parsed, err := p.parse(t.Context(), src)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestTheCacheAndABatchCountMemoryAndNotText(t *testing.T) {
	p := newParser(maxHeld)
	var s side
	for i := range 20 {
		s.accept(use{id: int32(i)}, bulky(t, p, i))
		if len(p.entries) > 4 || len(s.schemas) > 4 {
			t.Fatalf("the cache holds %d schemas, and the batch %d", len(p.entries), len(s.schemas))
		}
	}
}

func TestFewRequestsHoldAParsedOfferAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(nil)
		var holding, served atomic.Int64
		var group sync.WaitGroup
		for range 20 {
			group.Go(func() {
				err := r.withCandidate(t.Context(), view{snapshot: new(snapshot)}, "s", offer{Type: schema.Avro, Text: `"int"`}, func(candidate) error {
					if n := holding.Add(1); n > maxCandidates {
						t.Errorf("%d hold one", n)
					}
					time.Sleep(time.Second)
					holding.Add(-1)
					served.Add(1)
					return nil
				})
				if err != nil {
					t.Error(err)
				}
			})
		}
		if group.Wait(); served.Load() != 20 {
			t.Errorf("%d were served", served.Load())
		}
	})
}

func TestLargeBodiesWaitTheirTurnAndSmallOnesDoNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(nil)
		var begun atomic.Int64
		handle := serve(func(*Registry, request) (int64, error) {
			defer time.Sleep(time.Second)
			return begun.Add(1), nil
		})
		var group sync.WaitGroup
		for i := range 60 {
			req := httptest.NewRequestWithContext(t.Context(), "POST", "/", nil)
			req.ContentLength = []int64{smallBody, smallBody + 1, -1}[i%3]
			group.Go(func() { handle(r, route.Call{Request: req, W: httptest.NewRecorder()}) })
		}
		if synctest.Wait(); begun.Load() != 20+maxLargeBodies {
			t.Errorf("%d began at once", begun.Load())
		}
		if group.Wait(); begun.Load() != 60 {
			t.Errorf("%d were served", begun.Load())
		}
	})
}

func TestAFullRegistryRefusesOnlyGrowth(t *testing.T) {
	for what, full := range map[string]shadowindex.Registry{
		"20000 schemas":  {Schemas: make([]shadowindex.Schema, maxSchemas+1)},
		"50000 versions": {Versions: make([]version, maxVersions+1)},
		"10000 subjects": {Subjects: make([]settings, maxSettings+1)},
		"33554432 bytes": {Schemas: []shadowindex.Schema{{Text: strings.Repeat("x", maxBytes), Extras: "{}"}}},
	} {
		if err := checkGrowth(shadowindex.Registry{}, full); err == nil || !strings.Contains(err.Error(), what) {
			t.Errorf("more than %s gave %v", what, err)
		} else if err := checkGrowth(full, full); err != nil {
			t.Errorf("a change that adds nothing gave %v", err)
		}
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("a-value", "latest", "deleted=true&offset=1&limit=2", `{"schema":"\"int\"","metadata":{"a":[1e999]},"references":[{"name":"a","subject":"b","version":-1}]}`)
	f.Add(":.:a", "-1", "format=serialized&subjectPrefix=:*:", `{"schema":"{}","schemaType":"JSON","ruleSet":null}`)
	f.Fuzz(func(t *testing.T, subject, number, query, text string) {
		req := httptest.NewRequestWithContext(t.Context(), "POST", "/", strings.NewReader(text))
		req.URL.RawQuery = query
		req.SetPathValue("subject", subject)
		req.SetPathValue("version", number)
		q, err := parseRequest(route.Call{Request: req, W: httptest.NewRecorder()})
		var o offer
		if err == nil {
			page(q, []int{1, 2, 3})
			o, err = q.offer()
		}
		if err != nil {
			if code := fmt.Sprint(asReply(err).Code); code[0] != '4' {
				t.Fatalf("the error has code %s: %v", code, err)
			}
			return
		}
		kept, err := stored(o.extras)
		back, backErr := extrasOf(shadowindex.Schema{Extras: kept})
		if again, _ := stored(back); err != nil || backErr != nil || again != kept || string(back.Metadata) != string(o.Metadata) {
			t.Fatalf("%s came back as %s, %v, %v", kept, again, err, backErr)
		}
	})
}
