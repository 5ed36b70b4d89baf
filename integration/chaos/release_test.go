package chaos

import (
	"os/exec"
	"strings"
	"testing"
)

func TestOnlyTheFaultsTagLinksTheHarnessIntoTheBinary(t *testing.T) {
	for tags, want := range map[string]bool{"": false, "faults": true} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-tags="+tags, "shadowlog/cmd/shadowlog").CombinedOutput()
		if err != nil {
			t.Fatalf("go list: %v\n%s", err, out)
		}
		if got := strings.Contains(string(out), "shadowlog/integration"); got != want {
			t.Errorf("with tags %q, a package from integration is linked: %t, want %t", tags, got, want)
		}
	}
}
