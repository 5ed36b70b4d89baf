package azure

import (
	"strings"
	"testing"

	"shadowlog/remote"
)

// find takes the variables without their common prefix.
func find(t *testing.T, options string, env map[string]string) (account, error) {
	at, err := remote.Parse("azblob://c?" + options)
	if err != nil {
		t.Fatal(err)
	}
	return findAccount(at, func(name string) string { return env[strings.TrimPrefix(name, "AZURE_STORAGE_")] })
}

func TestAccountComesFromTheURLThenTheEnvironment(t *testing.T) {
	type env = map[string]string
	const one, two = "https://one.blob.core.windows.net", "https://two.blob.core.windows.net"
	connection := env{"CONNECTION_STRING": "AccountName=one;AccountKey=a2V5==;"}
	for _, c := range []struct {
		options string
		env     env
		want    account
	}{
		{"account=one", nil, account{"one", one, "", ""}},
		{"account=one", env{"KEY": "k"}, account{"one", one, "k", ""}},
		{"", env{"ACCOUNT_NAME": "one", "ACCOUNT_KEY": "k"}, account{"one", one, "k", ""}},
		{"", env{"ACCOUNT": "one", "SAS_TOKEN": "?sig=s"}, account{"one", one, "", "sig=s"}},
		{"account=two", env{"ACCOUNT": "one", "KEY": "k"}, account{"two", two, "", ""}},
		{"", connection, account{"one", one, "a2V5==", ""}},
		{"account=two", connection, account{"two", two, "", ""}},
		{"endpoint=http://127.0.0.1:9/one", connection, account{"one", "http://127.0.0.1:9/one", "a2V5==", ""}},
		{"", env{"CONNECTION_STRING": "AccountName=one;AccountKey=k;EndpointSuffix=example"}, account{"one", "https://one.blob.example", "k", ""}},
		{"", env{"CONNECTION_STRING": "BlobEndpoint=" + one + "/;SharedAccessSignature=sig=s"}, account{"one", one, "", "sig=s"}},
	} {
		if got, err := find(t, c.options, c.env); got != c.want {
			t.Errorf("%q with %v: got %+v, error %v", c.options, c.env, got, err)
		}
	}
}

func TestBadAccountsSayWhatIsWrongAndKeepSecrets(t *testing.T) {
	for _, c := range []struct{ options, variable, value, want string }{
		{"", "KEY", "SECRET", "?account="},
		{"", "ACCOUNT", "SECRET", "3 to 24"},
		{"", "CONNECTION_STRING", "SECRET", "malformed"},
		{"", "CONNECTION_STRING", "BlobEndpoint=https://host?sig=SECRET;AccountKey=k", "malformed"},
		{"account=one", "SAS_TOKEN", "sig=SECRET\n", "malformed"},
		{"account=one&endpoint=http://127.0.0.1:9", "", "", "needs an account key"},
	} {
		_, err := find(t, c.options, map[string]string{c.variable: c.value})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
