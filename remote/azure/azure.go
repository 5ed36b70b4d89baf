// Package azure is a container in Azure Blob Storage, with one block blob an object.
package azure

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"

	"shadowlog/remote"
	"shadowlog/remote/internal/cloud"
)

const (
	tokenScope = "https://storage.azure.com/.default"
	// The service may read a copy's source for this long. It allows for clocks that differ.
	copyPermit = 30 * time.Minute
)

// Store implements remote.Store.
type Store struct {
	container              *container.Client
	name, prefix, endpoint string
	hasKey                 bool
	// tokens is nil with a key or a shared access signature.
	tokens azcore.TokenCredential
}

func (s *Store) blob(key string) *blockblob.Client {
	return s.container.NewBlockBlobClient(s.prefix + key)
}

func ifAbsent() *blob.AccessConditions {
	return &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfNoneMatch: new(azcore.ETagAny)}}
}

// explain never keeps the SDK's text for a reply, which is many lines long and may quote a signature.
func (s *Store) explain(key string, err error) error {
	if err == nil {
		return nil
	}
	reply, replied := errors.AsType[*azcore.ResponseError](err)
	switch {
	case !replied:
		err = cloud.WithoutURL(err)
	case bloberror.HasCode(err, bloberror.BlobNotFound):
		err = remote.ErrNotFound
	case bloberror.HasCode(err, bloberror.ContainerNotFound, bloberror.ContainerBeingDeleted, bloberror.InvalidResourceName):
		err = remote.ErrNoBucket
	case bloberror.HasCode(err, bloberror.BlobAlreadyExists, bloberror.ConditionNotMet):
		err = remote.ErrExists
	case bloberror.HasCode(err, bloberror.BlobArchived, bloberror.BlobBeingRehydrated):
		err = remote.ErrArchived
	case reply.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		err = remote.ErrShort
	case reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden:
		err = fmt.Errorf("%w (%s)", remote.ErrDenied, reply.ErrorCode)
	default:
		err = fmt.Errorf("the store answered %d (%s)", reply.StatusCode, reply.ErrorCode)
	}
	return fmt.Errorf("azblob://%s/%s%s: %w", s.name, s.prefix, key, err)
}

// Create implements remote.Store.
func (s *Store) Create(ctx context.Context, key string, data []byte) error {
	return s.Upload(ctx, key, bytes.NewReader(data), int64(len(data)))
}

// Upload implements remote.Uploader.
func (s *Store) Upload(ctx context.Context, key string, source io.ReadSeeker, _ int64) error {
	body := cloud.Lend(source)
	defer body.Revoke()
	_, err := s.blob(key).Upload(ctx, streaming.NopCloser(body), &blockblob.UploadOptions{AccessConditions: ifAbsent()})
	return s.explain(key, err)
}

// CopyFrom implements remote.Copier. Copy Blob would show an empty blob while it runs and after it fails, whereas
// a staged block is invisible until it is committed.
func (s *Store) CopyFrom(ctx context.Context, src remote.Store, from, to string) error {
	other, ok := src.(*Store)
	if !ok || other.endpoint != s.endpoint {
		return errors.ErrUnsupported
	}
	address, authorization, err := other.share(ctx, from)
	if err != nil {
		return other.explain(from, err)
	}
	block := base64.StdEncoding.EncodeToString([]byte(rand.Text())) // a rival's block must not replace it
	_, err = s.blob(to).StageBlockFromURL(ctx, block, address, &blockblob.StageBlockFromURLOptions{CopySourceAuthorization: authorization})
	if err == nil {
		_, err = s.blob(to).CommitBlockList(ctx, []string{block}, &blockblob.CommitBlockListOptions{AccessConditions: ifAbsent()})
	}
	return s.explain(to, err)
}

// share returns what the service needs to read a blob on this store's behalf.
func (s *Store) share(ctx context.Context, key string) (address string, authorization *string, err error) {
	switch source := s.blob(key); {
	case s.hasKey:
		address, err = source.GetSASURL(sas.BlobPermissions{Read: true}, time.Now().UTC().Add(copyPermit), nil)
		return address, nil, err
	case s.tokens != nil:
		token, err := s.tokens.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{tokenScope}})
		return source.URL(), new("Bearer " + token.Token), err
	default:
		return source.URL(), nil, nil
	}
}

// Get implements remote.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	out, err := s.blob(key).DownloadStream(ctx, nil)
	if err != nil {
		return nil, s.explain(key, err)
	}
	defer out.Body.Close()
	data, err := cloud.ReadAll(out.Body, cloud.Size(out.ContentLength))
	return data, s.explain(key, err)
}

// Range implements remote.Store.
func (s *Store) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	out, err := s.blob(key).DownloadStream(ctx, &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: off, Count: n}})
	if err != nil {
		return nil, s.explain(key, err)
	}
	contentRange := ""
	if out.ContentRange != nil {
		contentRange = *out.ContentRange
	}
	body, err := cloud.Ranged(out.Body, contentRange, off, n)
	return body, s.explain(key, err)
}

// List implements remote.Store.
func (s *Store) List(ctx context.Context, prefix, after string) (keys []string, _ error) {
	options := &container.ListBlobsHierarchyOptions{Prefix: new(s.prefix + prefix)}
	if strings.HasPrefix(after, prefix) {
		options.StartFrom = new(s.prefix + after)
	}
	for pages := s.container.NewListBlobsHierarchyPager("/", options); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, s.explain(prefix, err)
		}
		if page.Segment == nil {
			return nil, s.explain(prefix, errors.New("the reply is not a listing"))
		}
		for _, item := range page.Segment.BlobItems {
			if item.Name == nil {
				return nil, s.explain(prefix, errors.New("the listing has a blob without a name"))
			}
			if key := strings.TrimPrefix(*item.Name, s.prefix); key > after {
				keys = append(keys, key)
			}
		}
	}
	return keys, nil
}

// Delete implements remote.Store. A batch would be billed as its single requests are.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	return cloud.DeleteEach(ctx, keys, func(ctx context.Context, key string) error {
		_, err := s.blob(key).Delete(ctx, nil)
		return s.explain(key, err)
	})
}
