package proxy

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch"
)

func TestOutcomesSayWhatIsCertain(t *testing.T) {
	t.Parallel()
	const later = "not written: an earlier"
	var ok *kerr.Error
	for name, c := range map[string]struct {
		answers []*kerr.Error
		// A record with an offset has no text. Code is that of the first without.
		want []string
		code int
	}{
		"a retry that works":        {[]*kerr.Error{kerr.NotLeaderForPartition, ok, ok, ok}, []string{"", "", ""}, 0},
		"a forgotten producer":      {[]*kerr.Error{kerr.OutOfOrderSequenceNumber, ok, ok, ok}, []string{"", "", ""}, 0},
		"a refusal":                 {[]*kerr.Error{ok, kerr.InvalidRecord}, []string{"", "not written: why", later}, recordRefused},
		"a timeout":                 {[]*kerr.Error{kerr.RequestTimedOut}, []string{"outcome unknown: why", later, later}, recordRetriable},
		"a refusal after a timeout": {[]*kerr.Error{kerr.RequestTimedOut, kerr.PolicyViolation}, []string{"outcome unknown", later, later}, recordRetriable},
		"a gap after a timeout":     {[]*kerr.Error{kerr.RequestTimedOut, kerr.OutOfOrderSequenceNumber}, []string{"outcome unknown", later, later}, recordRetriable},
	} {
		q := &queue{pairs: make([]batch.Pair, 3), indexes: []int{0, 1, 2}, stream: &stream{}}
		for _, answer := range c.answers {
			q.fill(1, 0)
			p := kmsg.ProduceResponseTopicPartition{BaseOffset: int64(10 + len(q.offsets)), ErrorMessage: new("why")}
			if answer != nil {
				p.ErrorCode = answer.Code
			}
			q.settle("t", &p)
		}
		outcomes := make([]outcome, 3)
		q.report(outcomes)
		for i, o := range outcomes {
			if c.want[i] == "" && (o.Offset == nil || *o.Offset != int64(10+i)) || c.want[i] != "" && (o.Offset != nil || !strings.HasPrefix(*o.Error, c.want[i])) {
				t.Errorf("%s: record %d is not %q", name, i, c.want[i])
			}
		}
		if i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.Code != nil }); i >= 0 && *outcomes[i].Code != c.code {
			t.Errorf("%s: the code is %d", name, *outcomes[i].Code)
		}
	}
}
