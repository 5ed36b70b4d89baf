package tune

import (
	"errors"
	"fmt"
	"slices"
)

// Result is what became of one setting.
type Result string

// Apply gives Changed or Failed, and Undo the last three.
const (
	Changed  Result = "changed"
	Failed   Result = "failed"
	Restored Result = "restored"
	Skipped  Result = "skipped"
)

// Outcome reports on one setting.
type Outcome struct {
	Path   string `json:"path"`
	From   string `json:"from"`
	To     string `json:"to"`
	Result Result `json:"result"`
	Note   string `json:"note,omitempty"`
}

func (o Outcome) with(result Result, note string) Outcome {
	o.Result, o.Note = result, note
	return o
}

func (k Kernel) bootID() string { return k.text("/proc/sys/kernel/random/boot_id") }

// Apply makes the findings' writes. One that fails does not stop the others. An error is about the undo file.
func (k Kernel) Apply(findings []Finding, u UndoFile) ([]Outcome, error) {
	var writes []Write
	for _, f := range findings {
		writes = append(writes, f.Writes...)
	}
	if len(writes) == 0 {
		return nil, nil
	}
	lock, err := u.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	record, err := u.load()
	if err != nil {
		return nil, err
	}
	if boot := k.bootID(); record.Boot != boot {
		record = undoRecord{Boot: boot}
	}
	outcomes := make([]Outcome, len(writes))
	for i, w := range writes {
		outcomes[i] = k.remember(&record, w)
	}
	if err := u.save(record); err != nil {
		return nil, fmt.Errorf("%w, so nothing was changed", err)
	}
	for i, o := range outcomes {
		if o.Result == Failed {
			continue
		}
		if err := k.set(o.Path, o.To); err != nil {
			outcomes[i] = o.with(Failed, err.Error())
		}
	}
	// What is still as it was needs no undoing, and its entry would go stale.
	record.Settings = slices.DeleteFunc(record.Settings, func(s saved) bool {
		current, err := k.get(s.Path)
		return err == nil && current == s.Original
	})
	return outcomes, u.save(record)
}

// remember adds a write to the record, and keeps an original that is there already.
func (k Kernel) remember(record *undoRecord, w Write) Outcome {
	current, err := k.get(w.Path)
	o := Outcome{Path: w.Path, From: current, To: w.Value, Result: Changed}
	switch {
	case err != nil:
		return o.with(Failed, err.Error())
	case !allowed(w.Path, current):
		return o.with(Failed, "its present value could not be put back")
	}
	i := slices.IndexFunc(record.Settings, func(s saved) bool { return s.Path == w.Path })
	if i < 0 {
		i, record.Settings = len(record.Settings), append(record.Settings, saved{Path: w.Path, Original: current})
	}
	if s := &record.Settings[i]; !slices.Contains(s.Applied, w.Value) {
		s.Applied = append(s.Applied, w.Value)
	}
	return o
}

// Undo puts back the original values. Those that fail stay in the file for another try.
func (k Kernel) Undo(u UndoFile) (outcomes []Outcome, _ error) {
	// The lock would make a folder, which is not wanted if there is nothing to undo.
	if record, err := u.load(); err != nil || len(record.Settings) == 0 {
		return nil, err
	}
	lock, err := u.lock()
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	record, err := u.load()
	if err != nil {
		return nil, err
	}
	left, rebooted := undoRecord{Boot: record.Boot}, record.Boot != k.bootID()
	for _, s := range record.Settings {
		o := k.restore(s, rebooted)
		if outcomes = append(outcomes, o); o.Result == Failed {
			left.Settings = append(left.Settings, s)
		}
	}
	return outcomes, u.save(left)
}

func (k Kernel) restore(s saved, rebooted bool) Outcome {
	o := Outcome{Path: s.Path, To: s.Original, Result: Restored}
	if !allowed(s.Path, s.Original) {
		return o.with(Skipped, errForeign.Error())
	}
	var err error
	switch o.From, err = k.get(s.Path); {
	case rebooted:
		return o.with(Skipped, "a reboot has reset it since")
	case errors.Is(err, errMissing):
		return o.with(Skipped, "the setting is gone")
	case err != nil:
	case o.From == s.Original:
		return o.with(Skipped, "it has its original value already")
	case !slices.Contains(s.Applied, o.From):
		return o.with(Skipped, "something else has changed it since")
	default:
		err = k.set(s.Path, s.Original)
	}
	if err != nil {
		return o.with(Failed, err.Error())
	}
	return o
}
