package broker

import (
	"time"

	"shadowlog/broker/admin"
	"shadowlog/broker/certs"
	"shadowlog/broker/kafka"
	"shadowlog/broker/proxy"
	"shadowlog/broker/report"
	"shadowlog/broker/transform"
	"shadowlog/broker/tunnel"
	"shadowlog/internal/release"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
)

// maxTransformCores bounds the worker processes of one transform.
const maxTransformCores = 16

func (n *Node) openTransforms() {
	opts := transform.Options{
		Directory: &n.directory, Network: n.network, Cores: min(n.config.Shards, maxTransformCores), Memory: n.memory.total / 8, Logger: n.config.Logger,
	}
	// Workers are other processes, and see only the real disk.
	if _, onDisk := n.config.FS.(vfs.OS); onDisk {
		opts.CacheDir = n.path(compiledName)
	}
	n.transforms = transform.New(opts)
	n.onClose(func() error { n.transforms.Close(); return nil })
	meter{registry: n.registry}.transforms(n.transforms)
}

// startServices starts what rests on the Kafka server.
func (n *Node) startServices() {
	started := time.Now().UTC()
	reports := report.New(report.Options{Directory: &n.directory, Network: n.network, Vitals: func() report.Vitals { return n.vitals(started) }, Counts: n.counts})
	n.runUntilClose(reports.Run)
	inner := tunnel.Open(n.network, n.kafka.Answer)
	rest := proxy.New(proxy.Options{Tunnel: inner, Registry: n.schemas, Memory: min(n.memory.total/8, 256<<20)})
	n.runUntilClose(rest.Run)
	n.transforms.Connect(inner)
	n.deriving.Go(func() { n.transforms.Run(n.life) })
	n.onClose(func() error { n.deriving.Wait(); return nil })
	n.admin.Connect(admin.Services{Tunnel: inner, Reports: reports, Registry: n.schemas, Proxy: rest, Transforms: n.transforms, LatencyBounds: kafka.LatencyBounds})
}

func (n *Node) diskFree() int64 {
	free, _ := n.disk.Free(n.config.DataDir) // a disk that cannot tell has none
	return free
}

func (n *Node) vitals(started time.Time) report.Vitals {
	v := report.Vitals{
		Version: release.Version(), Started: started, DiskFree: n.diskFree(), DiskTotal: vfs.Capacity(n.config.FS, n.config.DataDir),
		Damaged: n.archiver.Damaged.Load(), ArchiveInterval: n.config.ArchiveInterval.Seconds(),
	}
	for _, store := range []*certs.Store{n.clientCerts, n.nodeCerts} {
		if store != nil && (v.Expires.IsZero() || store.Expires().Before(v.Expires)) {
			v.Expires = store.Expires().UTC()
		}
	}
	return v
}

func (n *Node) counts() (c report.Counts) {
	c.Produced, c.Within = n.kafka.Produced()
	c.HotRead, c.ColdRead = float64(n.reader.HotBytes.Load()), float64(n.reader.ColdBytes.Load())
	for _, use := range []*remote.Use{n.bucket.Use, &n.directory.Origins.Use} {
		// Providers charge a listing or a copy as they do a write.
		c.Writes += float64(use.Puts.Requests.Load() + use.Lists.Requests.Load() + use.Copies.Requests.Load())
		c.Reads += float64(use.Gets.Requests.Load() + use.Ranges.Requests.Load())
		for _, op := range []*remote.Usage{&use.Puts, &use.Lists, &use.Gets, &use.Ranges, &use.Deletes} {
			c.Failures += float64(op.Failures.Load())
		}
	}
	return c
}
