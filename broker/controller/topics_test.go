package controller

import (
	"errors"
	"maps"
	"testing"

	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

func TestOnlyAChangeOfSettingsMarksATopicAsConfigured(t *testing.T) {
	_, states := everyKind(t)
	view, id := states[2].view, shadowindex.ID{1}
	set := func(id shadowindex.ID, name, value string) Configuration {
		return Configuration{ID: id, Edits: []topicconfig.Edit{{Name: name, Value: value}}}
	}
	d := decide(view.Draft())
	errs, _ := d.make(request{Configure: []Configuration{set(id, "segment.ms", "9"), set(id, "segment.ms", "0"), set(shadowindex.ID{9}, "segment.ms", "1")}})
	for i, want := range []error{nil, ErrConfig, ErrNoTopic} {
		if got := newFailure(errs[i]).asError(); !errors.Is(got, want) {
			t.Errorf("change %d: got %v, want %v", i, got, want)
		}
	}
	if d.Topics[id] != view.Topics[id] {
		t.Errorf("the topic became %+v", d.Topics[id])
	}
	err := d.configure(set(id, "retention.ms", "5"))
	if got := d.Topics[id]; err != nil || got.Configured != view.Version+1 || !maps.Equal(got.Configs, map[string]string{"segment.ms": "9", "retention.ms": "5"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if len(view.Topics[id].Configs) != 1 {
		t.Error("the draft changed the view")
	}
}
