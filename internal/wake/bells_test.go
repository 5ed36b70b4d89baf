package wake

import "testing"

func TestOnlyTheBellsThatWatchAKeyRing(t *testing.T) {
	var s Bells[string]
	bells := make([]Bell, 4*fewBells)
	for i := range bells {
		bells[i] = NewBell()
		s.Add("a", bells[i])
		s.Add("a", bells[i]) // a fetch may name a partition twice
	}
	for i := 0; i < len(bells); i += 2 {
		s.Remove("a", bells[i])
	}
	s.Ring("b")
	s.Ring("a")
	for i, b := range bells {
		if len(b) != i%2 {
			t.Errorf("bell %d has rung %d times", i, len(b))
		}
		s.Remove("a", b)
	}
	if len(s.byKey) != 0 {
		t.Fatalf("%d keys are left", len(s.byKey))
	}
}
