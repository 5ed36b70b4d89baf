//go:build integration

package integration

import (
	"context"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"shadowlog/integration/harness"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

// startAzurite serves an empty container until the test ends.
func startAzurite(t *testing.T) remote.Location {
	t.Helper()
	remotetest.IsolateAzure(t)
	t.Setenv("AZURITE_ACCOUNTS", remotetest.AzureAccount+":"+remotetest.AzureKey)
	for _, off := range []string{"APPLICATION_INSIGHTS_NO_STATSBEAT", "APPLICATIONINSIGHTS_STATSBEAT_DISABLED", "APPLICATIONINSIGHTS_SDKSTATS_DISABLED"} {
		t.Setenv(off, "true")
	}
	port := harness.FreePorts(t, 1)[0]
	server, err := harness.Spawn(harness.Path(t, ".tools", "azurite", "node_modules", ".bin", "azurite-blob"),
		"--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--disableTelemetry", "--silent", "--skipApiVersionCheck")
	if err != nil {
		t.Fatalf("%v: %s", err, installAdvice)
	}
	t.Cleanup(server.Kill)
	at := remote.Location{
		Scheme: remote.SchemeAzure, Bucket: "shadowlog", Path: "cluster", Endpoint: "http://127.0.0.1:" + port + "/" + remotetest.AzureAccount,
	}
	key, err := container.NewSharedKeyCredential(remotetest.AzureAccount, remotetest.AzureKey)
	if err != nil {
		t.Fatal(err)
	}
	client, err := container.NewClientWithSharedKeyCredential(at.Endpoint+"/"+at.Bucket, key, nil)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(policy.WithRetryOptions(t.Context(), policy.RetryOptions{MaxRetries: -1}), harness.Patience)
	defer cancel()
	for _, err := client.Create(ctx, nil); err != nil; _, err = client.Create(ctx, nil) {
		if ctx.Err() != nil || server.Exited() {
			t.Fatalf("Azurite did not start: %v\n%s", err, server.Stderr())
		}
		time.Sleep(100 * time.Millisecond)
	}
	return at
}
