package remotetest

import (
	"os"
	"strings"
	"testing"
)

// The static credentials that Azure's test servers take.
const (
	AzureAccount = "testacct"
	AzureKey     = "dGVzdGtleQ=="
)

// IsolateAzure gives this process and its children an account key, so that the SDK looks for no other credentials.
func IsolateAzure(t testing.TB) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AZURE_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AZURE_STORAGE_ACCOUNT", AzureAccount)
	t.Setenv("AZURE_STORAGE_KEY", AzureKey)
}
