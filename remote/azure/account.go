package azure

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"shadowlog/remote"
)

// account is where a storage account is, and the secret for it. With neither key nor sas, a token is needed.
type account struct {
	name, endpoint string
	key, sas       string
}

// findAccount reads the variables that Azure's tools use. Its errors never quote one.
func findAccount(at remote.Location, getenv func(string) string) (account, error) {
	a := account{
		name: cmp.Or(getenv("AZURE_STORAGE_ACCOUNT"), getenv("AZURE_STORAGE_ACCOUNT_NAME")),
		key:  cmp.Or(getenv("AZURE_STORAGE_KEY"), getenv("AZURE_STORAGE_ACCOUNT_KEY")),
		sas:  getenv("AZURE_STORAGE_SAS_TOKEN"),
	}
	if text := getenv("AZURE_STORAGE_CONNECTION_STRING"); text != "" {
		connected, ok := parseConnectionString(text)
		if !ok {
			return account{}, fmt.Errorf("%w: AZURE_STORAGE_CONNECTION_STRING is malformed", remote.ErrDenied)
		}
		if connected.serves(at) {
			a = connected
		}
	}
	// A read replica may use two accounts, and one's secret is not for the other.
	if !a.serves(at) {
		a = account{}
	}
	a.name, a.sas = cmp.Or(at.Account, a.name), strings.TrimPrefix(a.sas, "?")
	a.endpoint = cmp.Or(at.Endpoint, a.endpoint)
	switch _, badSAS := url.ParseQuery(a.sas); {
	case a.name == "" && (a.endpoint == "" || a.key != ""):
		return account{}, errors.New("it names no storage account: add ?account=name, or set AZURE_STORAGE_ACCOUNT")
	case a.name != "" && !remote.IsAccount(a.name):
		return account{}, errors.New("the storage account in the environment must be a name of 3 to 24 small letters and digits")
	case badSAS != nil || strings.ContainsFunc(a.sas, func(r rune) bool { return r <= ' ' || r > '~' || r == '#' }):
		return account{}, fmt.Errorf("%w: the shared access signature is malformed", remote.ErrDenied)
	case a.key == "" && a.sas == "" && strings.HasPrefix(strings.ToLower(a.endpoint), "http://"):
		return account{}, fmt.Errorf("%w: an endpoint without TLS needs an account key", remote.ErrDenied)
	}
	a.endpoint = cmp.Or(a.endpoint, "https://"+a.name+".blob.core.windows.net")
	return a, nil
}

func (a account) serves(at remote.Location) bool {
	return at.Account == "" || a.name == "" || a.name == at.Account
}

// parseConnectionString is not left to the SDK, whose result cannot be combined with a URL's options.
func parseConnectionString(text string) (_ account, ok bool) {
	fields := map[string]string{}
	for field := range strings.SplitSeq(strings.Trim(text, "; \r\n"), ";") {
		name, value, found := strings.Cut(field, "=")
		if !found {
			return account{}, false
		}
		fields[name] = value
	}
	a := account{fields["AccountName"], strings.TrimRight(fields["BlobEndpoint"], "/"), fields["AccountKey"], fields["SharedAccessSignature"]}
	if a.endpoint == "" && a.name != "" {
		a.endpoint = cmp.Or(fields["DefaultEndpointsProtocol"], "https") + "://" + a.name + ".blob." + cmp.Or(fields["EndpointSuffix"], "core.windows.net")
	}
	if _, host, _ := strings.Cut(a.endpoint, "://"); a.name == "" && strings.Contains(host, ".blob.") {
		a.name, _, _ = strings.Cut(host, ".")
	}
	return a, remote.IsEndpoint(a.endpoint) && (a.key != "" || a.sas != "")
}
