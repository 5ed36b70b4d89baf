// Package apache runs Apache Kafka for tests: a node, and any Java program on Kafka's jars.
//
// scripts/install-tools.sh copies the jars that pom.xml lists into .tools/kafka. A node listens on loopback only, and no
// JVM opens a JMX port. Each process belongs to a test, which kills it when it ends.
package apache

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"shadowlog/integration/harness"
)

const kafkaJars = "kafka"

// jvmFlags trade peak speed for a quick start, since these JVMs live for seconds.
var jvmFlags = []string{
	"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xshare:auto", "-XX:-UsePerfData", "-Djava.awt.headless=true",
	"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
}

// Program is a Java program that runs on Kafka's jars. It logs warnings to its standard error.
type Program struct {
	// Main is a class, or the path of a .java file.
	Main string
	// Flags go to the JVM, and override the usual ones.
	Flags []string
	// ClassPath has folders and jars besides Kafka's.
	ClassPath []string
	// Jars is a folder in .tools, for a program that runs on other jars than Kafka's.
	Jars string
}

// ClassPath names Kafka's jars, for java or javac.
func ClassPath(t testing.TB) string {
	t.Helper()
	return jarsIn(t, kafkaJars)
}

func jarsIn(t testing.TB, folder string) string {
	t.Helper()
	jars := harness.Path(t, ".tools", folder)
	if _, err := os.Stat(filepath.Join(jars, "pom.xml")); err != nil {
		t.Fatalf("Kafka's jars are missing, so run scripts/install-tools.sh: %v", err)
	}
	return filepath.Join(jars, "*")
}

// Start runs the program until the test ends. A test that fails shows the program's log.
func (p Program) Start(t testing.TB, args ...string) *harness.Process {
	t.Helper()
	classPath := strings.Join(append([]string{jarsIn(t, cmp.Or(p.Jars, kafkaJars))}, p.ClassPath...), string(os.PathListSeparator))
	// Codecs and RocksDB unpack their native libraries there, and a killed JVM leaves them behind.
	temp := "-Djava.io.tmpdir=" + t.TempDir()
	process, err := harness.Spawn("java", slices.Concat(jvmFlags, []string{temp}, p.Flags, []string{"-cp", classPath, p.Main}, args)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if process.Kill(); t.Failed() && process.Stderr() != "" {
			t.Logf("log of %s:\n%s", p.Main, process.Stderr())
		}
	})
	return process
}

// Run waits for the program, which must exit with code 0, and returns what it printed.
func (p Program) Run(t testing.TB, args ...string) string {
	t.Helper()
	process := p.Start(t, args...)
	if code, err := process.Wait(); err != nil || code != 0 {
		t.Fatalf("%s %q exited with code %d, error %v, and printed:\n%s", p.Main, args, code, err, process.Stdout())
	}
	return process.Stdout()
}
