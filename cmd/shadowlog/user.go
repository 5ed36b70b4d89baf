package main

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/shadowindex"
)

const maxPassword = 4096

type userTool struct {
	kafkaClient
	guard
	json            bool
	newPasswordFile string
	iterations      int32
}

// listedUser is a line of `user list --json`.
type listedUser struct {
	Name       string   `json:"name"`
	Mechanisms []string `json:"mechanisms"`
}

func newUser() *cobra.Command {
	t := &userTool{}
	cmd := t.group("user", "Manage the users that log in with a password")
	list := &cobra.Command{Use: "list", Short: "Show the users", Example: "  shadowlog user list", Args: cobra.NoArgs, RunE: t.list}
	list.Flags().BoolVar(&t.json, "json", false, "print a line of JSON for each")
	remove := &cobra.Command{
		Use: "delete NAME", Short: "Remove a user and end its connections; its ACLs stay", Example: "  shadowlog user delete alice", Args: cobra.ExactArgs(1), RunE: t.delete,
	}
	t.guard.addFlags(remove)
	cmd.AddCommand(list, remove,
		t.setter("create", "Add a user, who can do nothing until an ACL allows it", false),
		t.setter("password", "Change a user's password; open connections stay", true),
	)
	return cmd
}

// find takes no name for all.
func (t *userTool) find(cmd *cobra.Command, names ...string) (found []kmsg.DescribeUserSCRAMCredentialsResponseResult, _ error) {
	req := kmsg.NewPtrDescribeUserSCRAMCredentialsRequest()
	for _, name := range names {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
	}
	resp, err := request[*kmsg.DescribeUserSCRAMCredentialsResponse](cmd.Context(), &t.kafkaClient, req)
	if err != nil {
		return nil, err
	}
	err = refusal(resp.ErrorCode, resp.ErrorMessage)
	for _, user := range resp.Results {
		if user.ErrorCode != kerr.ResourceNotFound.Code {
			found, err = append(found, user), cmp.Or(err, refusal(user.ErrorCode, user.ErrorMessage))
		}
	}
	return found, err
}

func (t *userTool) list(cmd *cobra.Command, _ []string) error {
	users, err := t.find(cmd)
	text := []byte("USER\tMECHANISMS\n")
	for i := 0; err == nil && i < len(users); i++ {
		user := listedUser{Name: users[i].User}
		for _, c := range users[i].CredentialInfos {
			user.Mechanisms = append(user.Mechanisms, access.MechanismOf(shadowindex.Scram(c.Mechanism)))
		}
		if text = fmt.Appendf(text, "%s\t%s\n", printable(user.Name), strings.Join(user.Mechanisms, ", ")); t.json {
			err = writeJSON(cmd.OutOrStdout(), user)
		}
	}
	if err != nil || t.json {
		return err
	}
	return writeTable(cmd.OutOrStdout(), string(text))
}

// userOf takes a name or a principal.
func userOf(given string) (string, error) {
	name := strings.TrimPrefix(given, access.UserPrefix)
	if name == "" {
		return "", errors.New("the user's name is empty")
	}
	return name, nil
}

// lookUp tries the name as it is given first, since another tool may have made a user whose name starts with "User:".
func (t *userTool) lookUp(cmd *cobra.Command, given string) (name string, _ []kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo, _ error) {
	name, err := userOf(given)
	if err != nil {
		return "", nil, err
	}
	found, err := t.find(cmd, slices.Compact([]string{given, name})...)
	if err != nil || len(found) == 0 {
		return name, nil, err
	}
	return found[0].User, found[0].CredentialInfos, nil
}

func errNoUser(name string) error {
	if name == auth.Admin {
		return fmt.Errorf("there is no stored user %q: that superuser's password is in each node's --admin-password-file", name)
	}
	return exitWith(exitMissing, fmt.Errorf("there is no user %q: 'shadowlog user list' shows them", name))
}

func (t *userTool) setter(name, short string, exists bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: name + " NAME", Short: short, Args: cobra.ExactArgs(1),
		Long:    short + ".\n\nThe new password comes from --new-password-file, a prompt, or a line of standard input. It is not sent to the node.",
		Example: "  shadowlog user " + name + " alice --user admin --password-file admin.txt",
	}
	cmd.Flags().StringVar(&t.newPasswordFile, "new-password-file", "", "`file` with the new password")
	cmd.Flags().Int32Var(&t.iterations, "iterations", access.MinIterations, "`rounds` of hashing, up to 16384; more are slower to guess, and to log in with")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		user, found, err := t.lookUp(cmd, args[0])
		switch {
		case err != nil:
			return err
		case len(found) > 0 && !exists:
			return fmt.Errorf("user %q already exists: 'shadowlog user password' changes its password", user)
		case len(found) == 0 && exists:
			return errNoUser(user)
		case len(found) == 0 && user == access.Wildcard:
			return errors.New("in an ACL or a quota * is every user: choose another name")
		case t.iterations < access.MinIterations || t.iterations > access.MaxIterations:
			return fmt.Errorf("--iterations must be from %d to %d", access.MinIterations, access.MaxIterations)
		}
		return t.set(cmd, user)
	}
	return cmd
}

func (t *userTool) newPassword(in io.Reader) (password string, err error) {
	switch {
	case t.newPasswordFile != "":
		password, err = readSecret("new-password-file", t.newPasswordFile)
	case canPrompt():
		if password, err = prompt("New password: "); err != nil {
			return "", err
		}
		if again, err := prompt("Again: "); err != nil || again != password {
			return "", cmp.Or(err, errors.New("the two passwords differ"))
		}
	default:
		in = transform.NewReader(in, unicode.BOMOverride(transform.Nop))
		password, _ = bufio.NewReader(io.LimitReader(in, 2*maxPassword)).ReadString('\n') // a last line needs no end
		password = strings.TrimRight(password, "\r\n")
	}
	if err == nil && (password == "" || len(password) > maxPassword || strings.Contains(password, "\x00")) {
		return "", fmt.Errorf("the new password must be text of 1 to %d bytes: give --new-password-file, or a line on standard input", maxPassword)
	}
	return password, err
}

func (t *userTool) set(cmd *cobra.Command, name string) error {
	password, err := t.newPassword(cmd.InOrStdin())
	if err != nil {
		return err
	}
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, hash := range access.Hashes {
		u := kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: name, Mechanism: int8(hash), Iterations: t.iterations, Salt: []byte(rand.Text())}
		if u.SaltedPassword, err = access.SaltPassword(hash, password, u.Salt, u.Iterations); err != nil {
			return err
		}
		req.Upsertions = append(req.Upsertions, u)
	}
	return t.alter(cmd, req, fmt.Sprintf("The password of %q is set.", name))
}

func (t *userTool) delete(cmd *cobra.Command, args []string) error {
	user, found, err := t.lookUp(cmd, args[0])
	if err != nil || len(found) == 0 {
		return cmp.Or(err, errNoUser(user))
	}
	if ok, err := t.allows(cmd, fmt.Sprintf("delete user %q, and end its connections", user)); !ok {
		return err
	}
	req := kmsg.NewPtrAlterUserSCRAMCredentialsRequest()
	for _, c := range found {
		req.Deletions = append(req.Deletions, kmsg.AlterUserSCRAMCredentialsRequestDeletion{Name: user, Mechanism: c.Mechanism})
	}
	return t.alter(cmd, req, fmt.Sprintf("Deleted %q. Its ACLs stay, and hold for any later user of that name.", user))
}

func (t *userTool) alter(cmd *cobra.Command, req *kmsg.AlterUserSCRAMCredentialsRequest, done string) error {
	resp, err := request[*kmsg.AlterUserSCRAMCredentialsResponse](cmd.Context(), &t.kafkaClient, req)
	for i := 0; err == nil && i < len(resp.Results); i++ {
		err = refusal(resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage)
	}
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), done)
	}
	return err
}
