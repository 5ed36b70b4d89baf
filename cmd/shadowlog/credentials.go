package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"shadowlog/broker/certs"
	"shadowlog/broker/reload"
)

const passwordVariable = variablePrefix + "PASSWORD"

// credentials are how a command reaches a node, and who it says it is. No flag takes a secret itself, since other
// users of a machine can see a command line.
type credentials struct {
	tls                           bool
	ca, cert, key                 string
	user, passwordFile, tokenFile string
	// profile is empty unless the flag names one.
	profile string

	// load sets the rest.
	loaded          bool
	config          *tls.Config
	password, token string
}

func variableOf(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// textFlag takes its default from the flag's variable.
func textFlag(f *pflag.FlagSet, value *string, name, fallback, usage string) {
	f.StringVar(value, name, cmp.Or(os.Getenv(variableOf(name)), fallback), usage+", or "+variableOf(name))
}

func (c *credentials) addFlags(f *pflag.FlagSet) {
	f.StringVar(&c.profile, profileFlag, "", "`name` of a profile that has any of these settings; each is also a variable, such as "+variableOf("user"))
	f.StringVar(&c.user, "user", "", "`name` to log in as")
	f.StringVar(&c.passwordFile, "password-file", "", "`file` with its password, unless "+passwordVariable+" has that")
	f.StringVar(&c.tokenFile, "token-file", "", "`file` with a token to log in with")
	f.BoolVar(&c.tls, "tls", false, "use TLS, as --ca and --cert also do")
	f.StringVar(&c.ca, "ca", "", "PEM `file` with the authority of the node's certificate, if that is not the system's")
	f.StringVar(&c.cert, "cert", "", "PEM `file` with a certificate to show")
	f.StringVar(&c.key, "key", "", "PEM `file` with its key")
}

func readSecret(flag, path string) (string, error) {
	file := reload.File{Flag: flag, Path: path}
	text, err := file.Read()
	if err != nil {
		return "", err
	}
	return file.Secret(text)
}

// canPrompt is a variable for tests, which have no terminal.
var canPrompt = func() bool { return term.IsTerminal(int(os.Stdin.Fd())) }

func prompt(question string) (string, error) {
	fmt.Fprint(os.Stderr, question)
	defer fmt.Fprintln(os.Stderr)
	answer, err := term.ReadPassword(int(os.Stdin.Fd()))
	return string(answer), err
}

func (c *credentials) load() error { return exitWith(exitUsage, c.read()) }

func (c *credentials) read() (err error) {
	if c.profile == "" {
		c.password = cmp.Or(c.password, os.Getenv(passwordVariable))
	}
	switch {
	case c.loaded:
		return nil
	case c.user != "" && c.tokenFile != "":
		return errors.New("give either --user or --token-file")
	case c.tokenFile != "":
		c.token, err = readSecret("token-file", c.tokenFile)
	case c.user == "" && c.passwordFile != "":
		return errors.New("--password-file needs --user")
	case c.passwordFile != "":
		c.password, err = readSecret("password-file", c.passwordFile)
	case c.user == "" || c.password != "":
	case canPrompt():
		c.password, err = prompt(fmt.Sprintf("Password of %s: ", printable(c.user)))
	default:
		return errors.New("--user needs --password-file or " + passwordVariable)
	}
	if err == nil && (c.tls || c.ca+c.cert+c.key != "") {
		c.config, err = c.loadTLS()
	}
	c.loaded = err == nil
	return err
}

func (c *credentials) loadTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	files := certs.Files{Cert: reload.File{Flag: "cert", Path: c.cert}, Key: reload.File{Flag: "key", Path: c.key}, CA: reload.File{Flag: "ca", Path: c.ca}}
	if c.ca != "" {
		text, err := files.CA.Read()
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, cmp.Or(err, errors.New("--ca has no certificate in PEM"))
		}
	}
	if (c.cert == "") != (c.key == "") {
		return nil, errors.New("--cert and --key need each other")
	} else if c.cert == "" {
		return config, nil
	}
	cert, certErr := files.Cert.Read()
	key, keyErr := files.Key.Read()
	pair, err := files.Pair(cert, key)
	config.Certificates = []tls.Certificate{pair}
	return config, cmp.Or(certErr, keyErr, err)
}
