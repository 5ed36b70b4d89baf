//go:build integration

package integration

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"shadowlog/integration/harness"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
	"shadowlog/remote/s3"
)

const installAdvice = "run scripts/install-tools.sh"

// tool is a program on PATH, or else where scripts/install-tools.sh puts it.
func tool(t *testing.T, folder, program string) string {
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	return harness.Path(t, ".tools", folder, "bin", program)
}

// removeSocketLater is for a socket of SeaweedFS that no flag moves, and that a killed server leaves behind.
func removeSocketLater(t *testing.T, service, port string) {
	t.Cleanup(func() { _ = os.Remove("/tmp/seaweedfs-" + service + "-grpc-" + port + ".sock") })
}

// startSeaweedFS serves an empty bucket until the test ends.
func startSeaweedFS(t *testing.T) remote.Location {
	t.Helper()
	remotetest.IsolateAWS(t) // the server takes its one account from the same variables
	dir, ports := t.TempDir(), harness.FreePorts(t, 8)
	args := []string{
		"-logdir=" + dir, "server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none",
		"-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.preStopSeconds=0", "-volume.minFreeSpace=100MiB",
		"-filer", "-filer.localSocket=" + filepath.Join(dir, "f.sock"),
		"-s3", "-s3.port.iceberg=0", "-s3.localSocket=" + filepath.Join(dir, "s.sock"),
	}
	for i, service := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+service+".port="+ports[2*i], "-"+service+".port.grpc="+ports[2*i+1])
		removeSocketLater(t, service, ports[2*i+1])
	}
	server, err := harness.Spawn(tool(t, "seaweedfs", "weed"), args...)
	if err != nil {
		t.Fatalf("%v: %s", err, installAdvice)
	}
	t.Cleanup(server.Kill) // a clean stop is slow, and keeps nothing that a test needs
	at := remote.Location{Scheme: remote.SchemeS3, Bucket: "shadowlog", Path: "cluster", Endpoint: "http://127.0.0.1:" + ports[0]}
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for err := prepareBucket(ctx, at); err != nil; err = prepareBucket(ctx, at) {
		if ctx.Err() != nil || server.Exited() {
			t.Fatalf("SeaweedFS did not start: %v\n%s", err, server.Stderr())
		}
		time.Sleep(100 * time.Millisecond)
	}
	return at
}

// prepareBucket also writes two objects outside the prefix. A new server holds up one of its first writes for
// about 13 seconds, which would otherwise use up a test's patience.
func prepareBucket(ctx context.Context, at remote.Location) error {
	client := awss3.New(awss3.Options{
		Region: "us-east-1", BaseEndpoint: &at.Endpoint, UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: remotetest.AccessKey, SecretAccessKey: remotetest.SecretKey}, nil
		}),
	})
	if _, err := client.HeadBucket(ctx, &awss3.HeadBucketInput{Bucket: &at.Bucket}); err != nil {
		if _, err := client.CreateBucket(ctx, &awss3.CreateBucketInput{Bucket: &at.Bucket}); err != nil {
			return err
		}
	}
	at.Path = "warm-up"
	store, err := s3.New(ctx, at)
	if err != nil {
		return err
	}
	attempt := time.Now().Format("150405.000")
	return errors.Join(store.Create(ctx, attempt+"-1", make([]byte, 1<<20)), store.Create(ctx, attempt+"-2", []byte("x")))
}
