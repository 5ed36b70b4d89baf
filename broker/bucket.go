package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"shadowlog/archiver"
	"shadowlog/broker/recovery"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// A new node needs its bucket. One that has run before goes on without it sooner.
	firstContactTimeout = 20 * time.Second
	laterContactTimeout = 4 * time.Second
)

// StoreOpener connects to a bucket.
type StoreOpener func(context.Context, vfs.FS, remote.Location) (remote.Store, error)

// remedies say, by scheme, what to do when a store denies access or has no such bucket.
var remedies = map[string]struct{ denied, missing string }{
	remote.SchemeFile: {"give this user access to the folder", "create it or mount it, or correct the URL"},
	remote.SchemeS3: {
		"check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile or role, and its permissions, which must include s3:ListBucket",
		"create it, or correct the URL and its region",
	},
	remote.SchemeGCS: {
		"check GOOGLE_APPLICATION_CREDENTIALS, or the gcloud login or attached service account, and its role on the bucket",
		"create it, or correct the URL",
	},
	remote.SchemeAzure: {
		"check AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, or the identity and its Storage Blob Data role",
		"create the container, or correct the URL and its account",
	},
}

// bucket is a store, and the flag that named it.
type bucket struct {
	*remote.Metered
	at   remote.Location
	flag string
}

func (n *Node) openBucket(ctx context.Context, flag string, at remote.Location) (bucket, error) {
	store, err := n.config.OpenStore(ctx, n.disk, at)
	b := bucket{remote.Meter(store), at, flag}
	switch {
	case errors.Is(err, remote.ErrDenied):
		err = b.advise(err)
	case err != nil:
		err = advice{fmt.Errorf("cannot use --%s %s: %w", flag, at, err)}
	}
	return b, err
}

// misconfigured reports whether the bucket has answered that it will not do, as opposed to being down.
func misconfigured(err error) bool {
	return errors.Is(err, remote.ErrDenied) || errors.Is(err, remote.ErrNoBucket) ||
		errors.Is(err, archiver.ErrOverwrites) || errors.Is(err, tiering.ErrNoCluster)
}

// advise says what to do about a failure to use the bucket.
func (b bucket) advise(err error) error { return advice{b.remedy(err)} }

func (b bucket) remedy(err error) error {
	switch {
	case errors.Is(err, remote.ErrDenied):
		return fmt.Errorf("cannot use --%s (%w): %s", b.flag, err, remedies[b.at.Scheme].denied)
	case errors.Is(err, remote.ErrNoBucket):
		return fmt.Errorf("cannot use --%s (%w): %s", b.flag, err, remedies[b.at.Scheme].missing)
	case errors.Is(err, remote.ErrArchived):
		return fmt.Errorf("cannot use --%s (%w): restore it, and remove the lifecycle rule that moved it", b.flag, err)
	case errors.Is(err, archiver.ErrOverwrites):
		return fmt.Errorf("cannot use --%s %s, because %w: use a store with conditional writes", b.flag, b.at, err)
	case errors.Is(err, tiering.ErrIncomplete):
		return fmt.Errorf("cannot restore from %s, because %w: put that back, or see --restore-incomplete", b.at, err)
	case errors.Is(err, tiering.ErrNoCluster):
		return fmt.Errorf("--%s %s holds no cluster: give the URL that the cluster wrote to, with its prefix", b.flag, b.at)
	}
	return fmt.Errorf("cannot use --%s %s (%w): check the URL, and that the store is up and whole", b.flag, b.at, err)
}

func (b bucket) newest(ctx context.Context, timeout time.Duration) (tiering.Source, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return tiering.Newest(ctx, b)
}

// claimBucket founds the cluster, or completes a restore.
func (n *Node) claimBucket(ctx context.Context) error {
	if err := archiver.Claim(ctx, n.bucket, n.identity.incarnation); errors.Is(err, archiver.ErrClaimed) {
		_ = n.disk.Remove(n.path(identityName)) // if it stays, the next start gets here again
		return fmt.Errorf("%w: use --follow to read it, or give this node another --bucket", err)
	} else if err != nil {
		return n.bucket.advise(err)
	}
	n.identity.claimed = true
	return n.saveIdentity()
}

// nextIncarnation prepares the record that founds a cluster, or that takes one over.
func (n *Node) nextIncarnation(ctx context.Context) (shadowindex.Incarnation, error) {
	next := shadowindex.Incarnation{Number: 1, Cluster: shadowindex.NewID(), Claim: shadowindex.NewID(), Time: time.Now().UnixMilli()}
	b, restore := n.bucket, n.config.Restore
	if b.at.Scheme == remote.SchemeFile && !restore {
		if err := vfs.MkdirAll(n.disk, b.at.Path); err != nil {
			return next, fmt.Errorf("cannot create the bucket's folder (%w): choose another --bucket", err)
		}
	}
	old, err := b.newest(ctx, firstContactTimeout)
	switch {
	case err == nil && !restore:
		return next, fmt.Errorf("bucket %s already holds cluster %s: use --seeds to join it, --follow to read it, --restore to take it over, or another prefix",
			b.at, old.Cluster)
	case errors.Is(err, tiering.ErrNoCluster) && !restore:
		err = archiver.Probe(ctx, b)
	}
	if err == nil && restore {
		next, err = n.restore(ctx, old)
	}
	if err != nil {
		return next, b.advise(err)
	}
	return next, nil
}

func (n *Node) restore(ctx context.Context, old tiering.Source) (next shadowindex.Incarnation, _ error) {
	r := recovery.Restore{Old: old, Salvage: n.config.RestoreIncomplete, Logger: n.config.Logger}
	plan, err := r.Plan(ctx)
	if err == nil {
		err = archiver.Probe(ctx, n.bucket)
	}
	if err == nil {
		next, _, err = r.Prepare(ctx, plan)
	}
	return next, err
}

func (n *Node) recheckBucket(ctx context.Context) (reached bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, laterContactTimeout)
	defer cancel()
	b, own := n.bucket, n.identity.incarnation
	newest, err := tiering.Newest(ctx, b)
	switch {
	case err != nil:
	case newest.Cluster != own.Cluster:
		return false, fmt.Errorf("bucket %s holds cluster %s, and this data directory is of cluster %s: start it with --bucket %s",
			b.at, newest.Cluster, own.Cluster, n.identity.bucket)
	case newest.Number > own.Number:
		return false, archiver.ErrFenced
	case newest.Claim != own.Claim:
		return false, fmt.Errorf("%w: %s is not the copy that this node wrote to", archiver.ErrDiverged, b.at)
	default:
		err = archiver.Probe(ctx, b)
	}
	moved := n.identity.bucket != b.at.String()
	switch {
	case err == nil && moved:
		n.identity.bucket = b.at.String()
		return true, n.saveIdentity()
	case err == nil:
		return true, nil
	case misconfigured(err) || moved:
		return false, b.advise(err)
	}
	n.config.Logger.Warn("the bucket is unreachable; starting without it", "error", err)
	return false, nil
}
