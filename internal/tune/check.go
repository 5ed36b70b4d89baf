package tune

import "fmt"

// Status is a check's verdict.
type Status string

// Only Change comes with writes.
const (
	Fine          Status = "fine"
	Change        Status = "change"
	Advice        Status = "advice only"
	NotApplicable Status = "not applicable"
)

// Finding is the result of one check, for one device if it has a subject.
type Finding struct {
	Check       string  `json:"check"`
	Subject     string  `json:"subject,omitempty"`
	Current     string  `json:"current"`
	Recommended string  `json:"recommended"`
	Status      Status  `json:"status"`
	Why         string  `json:"why"`
	Writes      []Write `json:"writes,omitempty"`
}

// Write is a value for a setting.
type Write struct {
	Path  string `json:"path"`
	Value string `json:"value"`
}

// Check runs every check. It changes nothing.
func (k Kernel) Check(s Storage) []Finding {
	var findings []Finding
	if len(s.Disks) == 0 {
		findings = append(findings, Finding{Check: "disk settings"}.inapplicable(s.Note))
	}
	for _, disk := range s.Disks {
		findings = append(findings, k.scheduler(disk), k.merges(disk))
	}
	cards := k.networkCards()
	findings = append(findings, k.interrupts(s.Disks, cards)...)
	if len(cards) == 0 {
		findings = append(findings, Finding{Check: receiveQueuesCheck}.inapplicable("No network card is up, other than virtual ones as in a container. Run this on the host."))
	}
	for _, card := range cards {
		findings = append(findings, k.receiveQueues(card))
	}
	return append(findings, k.swappiness(), k.hugePages(), k.hugePageDefrag(), k.fileMax(), k.nrOpen(), k.processFiles())
}

func (f Finding) inapplicable(why string) Finding {
	f.Status, f.Recommended, f.Why = NotApplicable, "", why
	return f
}

func (f Finding) unreadable(path string, err error) Finding {
	return f.inapplicable(fmt.Sprintf("Cannot read %s: %v.", path, err))
}

func (f Finding) change(path, value string) Finding {
	f.Status, f.Writes = Change, append(f.Writes, Write{path, value})
	return f
}
