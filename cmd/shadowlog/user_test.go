package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sasl/scram"

	"shadowlog/broker"
	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
)

// operator runs commands against a node that takes passwords, as its superuser unless their flags say otherwise.
type operator struct {
	t    *testing.T
	node *brokertest.Node
}

// forgetVariables keeps a developer's own settings away from the commands.
func forgetVariables(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, variablePrefix) {
			t.Setenv(name, "")
		}
	}
	t.Setenv(profilesVariable, os.DevNull)
}

func startOperator(t *testing.T, edits ...func(*broker.Config)) operator {
	forgetVariables(t)
	c := brokertest.Config()
	brokertest.Guard(t, &c)
	for _, edit := range edits {
		edit(&c)
	}
	node := brokertest.Start(t, c)
	t.Setenv(variableOf("brokers"), node.Info().Kafka)
	t.Setenv(variableOf("admin"), node.Info().HTTP)
	t.Setenv(variableOf("user"), auth.Admin)
	t.Setenv(passwordVariable, brokertest.PasswordOf(auth.Admin))
	return operator{t, node}
}

// feed runs the words of a command, then more as they are. It returns what that printed, with one space between cells.
// Every password of these tests has the word "secret", which no command may show.
func (o operator) feed(input, command string, more ...string) (string, error) {
	o.t.Helper()
	var out, cells strings.Builder
	root := newRoot()
	root.SetIn(strings.NewReader(input))
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(append(strings.Fields(command), more...))
	err := root.ExecuteContext(o.t.Context())
	if strings.Contains(out.String(), "secret") || err != nil && strings.Contains(err.Error(), "secret") {
		o.t.Errorf("%s shows a password: %q, %v", command, out.String(), err)
	}
	for line := range strings.Lines(out.String()) {
		cells.WriteString(strings.Join(strings.Fields(line), " ") + "\n")
	}
	return cells.String(), err
}

func (o operator) run(command string, more ...string) string {
	o.t.Helper()
	out, err := o.feed("", command, more...)
	if err != nil {
		o.t.Fatalf("%s: %v", command, err)
	}
	return out
}

// prints leaves out the heading of a table.
func (o operator) prints(command string, want ...string) {
	o.t.Helper()
	var got []string
	for line := range strings.Lines(o.run(command)) {
		if !strings.HasPrefix(line, "USER ") && !strings.HasPrefix(line, "PRINCIPAL ") {
			got = append(got, strings.TrimSuffix(line, "\n"))
		}
	}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		o.t.Errorf("%s printed %q, want %q", command, got, want)
	}
}

func (o operator) refuses(command string, phrases ...string) {
	o.t.Helper()
	out, err := o.feed("", command)
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) || out != "" {
			o.t.Errorf("%s printed %q and gave %v, want only an error that says %q", command, out, err, phrase)
		}
	}
}

// takes reports whether a password works with both hashes.
func (o operator) takes(user, password string) bool {
	_, err256 := o.node.Dial().TryLogin(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
	_, err512 := o.node.Dial().TryLogin(scram.Auth{User: user, Pass: password}.AsSha512Mechanism())
	if (err256 == nil) != (err512 == nil) {
		o.t.Errorf("SHA-256 gave %v, and SHA-512 %v", err256, err512)
	}
	return err256 == nil
}

func TestUserIsCreatedListedChangedAndDeleted(t *testing.T) {
	o := startOperator(t)
	o.prints("user list")
	o.prints("user create alice --new-password-file "+authtest.File(t, "first secret\n"), `The password of "alice" is set.`)
	o.prints("user list", "alice SCRAM-SHA-256, SCRAM-SHA-512")
	o.prints("user list --json", `{"name":"alice","mechanisms":["SCRAM-SHA-256","SCRAM-SHA-512"]}`)
	o.refuses("user create alice --new-password-file "+authtest.File(t, "other secret"), "already exists", "shadowlog user password")
	if !o.takes("alice", "first secret") {
		t.Error("the password does not work")
	}

	o.run("user password alice --iterations 8192 --new-password-file", authtest.File(t, "second secret"))
	if o.takes("alice", "first secret") || !o.takes("alice", "second secret") {
		t.Error("the password has not changed")
	}

	o.run("user delete alice --yes")
	if o.prints("user list"); o.takes("alice", "second secret") {
		t.Error("a deleted user can log in")
	}
}

func TestUserMayBeWrittenAsAPrincipal(t *testing.T) {
	o := startOperator(t)
	o.run("user create User:alice --new-password-file", authtest.File(t, "a secret"))
	o.prints("user list", "alice SCRAM-SHA-256, SCRAM-SHA-512")
	o.run("user delete User:alice --yes")
	o.prints("user list")
}

func TestPasswordMayComeFromAnyEditorOrAPipe(t *testing.T) {
	const password = " pâss, =secret "
	utf16 := []byte{0xff, 0xfe}
	for _, r := range password + "\r\n" {
		utf16 = append(utf16, byte(r), byte(r>>8))
	}
	o := startOperator(t)
	for name, text := range map[string]string{"bare": password, "unix": password + "\n", "windows": "\ufeff" + password + "\r\n", "utf-16": string(utf16)} {
		file := authtest.File(t, text)
		o.run("user create filed-"+name+" --new-password-file", file)
		if _, err := o.feed(text, "user create piped-"+name); err != nil {
			t.Errorf("%s on standard input: %v", name, err)
		}
		for _, user := range []string{"filed-" + name, "piped-" + name} {
			if !o.takes(user, password) {
				t.Errorf("%s has another password", user)
			}
		}
		o.run("acl allow filed-" + name + " --operation describe --cluster")
		for _, mechanism := range []string{"scram-sha-256", "SCRAM-SHA-512", "plain"} {
			o.run("user list --user filed-"+name+" --mechanism "+mechanism+" --password-file", file)
		}
	}
}

func TestBadUserCommandsSayWhatToDo(t *testing.T) {
	o := startOperator(t)
	file := func(text string) string { return " --new-password-file " + authtest.File(t, text) }
	good := file("a secret")
	o.node.Dial().Login(auth.Admin).AddUser("bob")
	asBob := " --user bob --password-file " + authtest.File(t, brokertest.PasswordOf("bob"))
	for command, phrase := range map[string]string{
		"user create":                                              "1 arg",
		"user create alice my-secret":                              "1 arg",
		"user create alice --password=my-secret":                   "unknown flag",
		"user create alice":                                        "a line on standard input",
		"user create alice --new-password-file my-secret":          "cannot read the file of --new-password-file",
		"user create alice" + file("\n"):                           "one line of text",
		"user create alice" + file("secret\nsecret"):               "one line of text",
		"user create alice" + file(strings.Repeat("secret", 1000)): "1 to 4096 bytes",
		"user create alice --iterations 4095" + good:               "from 4096 to 16384",
		"user create alice --iterations 16385" + good:              "from 4096 to 16384",
		"user create admin" + good:                                 "--admin-password-file",
		"user password admin" + good:                               "--admin-password-file",
		"user create *" + good:                                     "every user",
		"user create User:" + good:                                 "empty",
		"user password alice" + good:                               `no user "alice"`,
		"user delete alice":                                        `no user "alice"`,
		"user list" + asBob:                                        "User:bob",
		"user create alice" + good + asBob:                         "User:bob",
	} {
		o.refuses(command, phrase)
	}
	o.prints("user list", "bob SCRAM-SHA-256, SCRAM-SHA-512")
}
