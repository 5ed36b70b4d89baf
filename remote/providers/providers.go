// Package providers opens a bucket with its provider's client. It stands apart, since those take minutes to compile.
package providers

import (
	"context"

	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/remote/azure"
	"shadowlog/remote/file"
	"shadowlog/remote/gcs"
	"shadowlog/remote/s3"
)

// Open connects to a bucket. A folder is opened on fsys.
func Open(ctx context.Context, fsys vfs.FS, at remote.Location) (remote.Store, error) {
	switch at.Scheme {
	case remote.SchemeFile:
		return file.New(fsys, at.Path), nil
	case remote.SchemeGCS:
		return gcs.New(ctx, at)
	case remote.SchemeAzure:
		return azure.New(at)
	}
	return s3.New(ctx, at)
}
