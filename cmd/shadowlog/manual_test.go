package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestManualNamesEveryFlag(t *testing.T) {
	manual, err := os.ReadFile("../../docs/running.md")
	if err != nil {
		t.Fatal(err)
	}
	newStart().Flags().VisitAll(func(flag *pflag.Flag) {
		if !strings.Contains(string(manual), "`--"+flag.Name+"`") {
			t.Errorf("--%s is not in the manual", flag.Name)
		}
	})
}
