// Command demo tells Shadowlog's story with the built binary, and checks each step of it.
//
//	go run ./integration/demo bin/shadowlog
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"

	"shadowlog/integration/harness"
	"shadowlog/remote"
)

const (
	hotSize      = "4MiB"
	firstRecords = 32 << 10
	laterRecords = 1 << 10
	patience     = 2 * time.Minute
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo PATH-OF-SHADOWLOG")
		os.Exit(2)
	}
	if err := run(os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// story is what the steps share.
type story struct {
	binary, dir               string
	bucket                    remote.Location
	origin, replica, restored *harness.Server
}

func run(binary string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s := &story{binary: binary}
	if s.dir, err = os.MkdirTemp("", "shadowlog-demo-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.cleanUp()) }()
	if s.bucket, err = remote.Folder(filepath.Join(s.dir, "bucket")); err != nil {
		return err
	}
	for i, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Write more than the node keeps on its disk", s.fill},
		{"Look in the bucket", s.showBucket},
		{"Read from offset 0", s.readOld},
		{"Kill the node, and delete its disk", s.loseOrigin},
		{"Read from a read replica, which has only the bucket", s.follow},
		{"Restore a new node from the bucket", s.restore},
		{"Write again", s.writeAgain},
	} {
		fmt.Printf("\n%d. %s\n", i+1, step.title)
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	fmt.Println("\nEvery record came back, byte for byte, at its own offset.")
	return nil
}

func (s *story) cleanUp() error {
	for _, node := range []*harness.Server{s.origin, s.replica, s.restored} {
		if node != nil {
			node.Kill()
		}
	}
	return os.RemoveAll(s.dir)
}

func say(text string) { fmt.Println("   " + text) }

func count(n int) string { return humanize.Comma(int64(n)) }

func (s *story) start(ctx context.Context, name string, args ...string) (*harness.Server, error) {
	say("$ shadowlog start " + strings.Join(args, " "))
	return harness.Launch(ctx, s.binary, filepath.Join(s.dir, name), append(args, "--shards", "2")...)
}

func (s *story) writerFlags() []string {
	return []string{"--bucket", s.bucket.String(), "--hot-size", hotSize, "--archive-interval", "200ms"}
}

func (s *story) fill(ctx context.Context) (err error) {
	if s.origin, err = s.start(ctx, "origin", s.writerFlags()...); err != nil {
		return err
	}
	if err := produce(ctx, s.origin, 0, firstRecords); err != nil {
		return err
	}
	say(fmt.Sprintf("Produced %s records, %s, to %s.", count(firstRecords), humanize.IBytes(firstRecords*recordSize), s.origin.Kafka))
	if _, err := awaitAtMost(ctx, s.origin, "shadowlog_unarchived_bytes", 0); err != nil {
		return err
	}
	kept, err := awaitAtMost(ctx, s.origin, "shadowlog_log_bytes", firstRecords*recordSize/4)
	if err != nil {
		return err
	}
	say("All are archived, and the hot tier is down to " + humanize.IBytes(kept) + ".")
	return nil
}

func (s *story) showBucket(context.Context) error {
	objects, sizes := map[string]int{}, map[string]uint64{}
	var folders []string
	err := fs.WalkDir(os.DirFS(s.bucket.Path), ".", func(path string, entry fs.DirEntry, err error) error {
		if path == ".uploads" { // not objects yet, and they may vanish
			return fs.SkipDir
		}
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		folder := filepath.Dir(path)
		if objects[folder]++; objects[folder] == 1 && folder != "." {
			folders = append(folders, folder)
		}
		sizes[folder] += uint64(info.Size())
		return nil
	})
	if err != nil {
		return err
	}
	var total uint64
	say(fmt.Sprintf("%-28s %7s %9s", "Folder", "Objects", "Size"))
	for _, folder := range folders {
		say(fmt.Sprintf("%-28s %7d %9s", folder+"/", objects[folder], humanize.IBytes(sizes[folder])))
		total += sizes[folder]
	}
	if total < firstRecords*recordSize {
		return fmt.Errorf("the bucket holds only %d bytes", total)
	}
	say("Segments hold the records. Manifests index them, so the bucket describes itself.")
	return nil
}

func (s *story) readOld(ctx context.Context) error {
	if err := readBack(ctx, s.origin, "node", firstRecords); err != nil {
		return err
	}
	cold, err := metric(ctx, s.origin, `shadowlog_bucket_bytes_total{bucket="own",op="range"}`)
	if err != nil {
		return err
	}
	if cold < firstRecords*recordSize/2 {
		return fmt.Errorf("only %d bytes came from the bucket", cold)
	}
	say(humanize.IBytes(cold) + " came from the bucket, in ranged reads.")
	return nil
}

func (s *story) loseOrigin(context.Context) error {
	disk := filepath.Join(s.dir, "origin")
	say(fmt.Sprintf("$ kill -9 %d; rm -r %s", s.origin.PID, disk))
	s.origin.Kill()
	return os.RemoveAll(disk)
}

func (s *story) follow(ctx context.Context) (err error) {
	if s.replica, err = s.start(ctx, "replica", "--follow", s.bucket.String()); err != nil {
		return err
	}
	return readBack(ctx, s.replica, "read replica", firstRecords)
}

func (s *story) restore(ctx context.Context) (err error) {
	if s.restored, err = s.start(ctx, "restored", append(s.writerFlags(), "--restore")...); err != nil {
		return err
	}
	return readBack(ctx, s.restored, "restored node", firstRecords)
}

func (s *story) writeAgain(ctx context.Context) error {
	if err := produce(ctx, s.restored, firstRecords, laterRecords); err != nil {
		return err
	}
	say(fmt.Sprintf("The restored node took %s more records, from offset %s on.", count(laterRecords), count(firstRecords)))
	if err := readBack(ctx, s.restored, "restored node", firstRecords+laterRecords); err != nil {
		return err
	}
	if err := readBack(ctx, s.replica, "read replica", firstRecords+laterRecords); err != nil {
		return err
	}
	return errors.Join(s.replica.Terminate(), s.restored.Terminate())
}
