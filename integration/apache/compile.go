package apache

import (
	"os/exec"
	"testing"

	"shadowlog/integration/harness"
)

// Compile builds a class of integration/java. A program that starts many times then pays for the compiler once.
func Compile(t testing.TB, class string) Program {
	t.Helper()
	classes, source := t.TempDir(), harness.Path(t, "integration", "java", class+".java")
	javac := exec.CommandContext(t.Context(), "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none",
		"-cp", ClassPath(t), "-d", classes, source)
	if out, err := javac.CombinedOutput(); err != nil {
		t.Fatalf("compile %s: %v\n%s", source, err, out)
	}
	return Program{Main: class, ClassPath: []string{classes}}
}
