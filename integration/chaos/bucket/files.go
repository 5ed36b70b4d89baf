package bucket

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/johannesboyne/gofakes3"
)

// files keeps bodies on disk. The back end within holds an empty object for each, and so decides conditions and
// makes listings, whose sizes are all 0.
type files struct {
	gofakes3.Backend
	dir    string
	mu     sync.RWMutex
	counts Counts
}

// Counts are of objects, over the bucket's whole life.
type Counts struct{ PagesWritten, SegmentsDeleted, OthersDeleted int }

func (f *files) DeleteObject(bucket, key string) (gofakes3.ObjectDeleteResult, error) {
	if !filepath.IsLocal(key) {
		return gofakes3.ObjectDeleteResult{}, gofakes3.ErrInvalidURI
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch err := os.Remove(filepath.Join(f.dir, key)); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return gofakes3.ObjectDeleteResult{}, err
	case strings.Contains(key, "/segments/"):
		f.counts.SegmentsDeleted++
	default:
		f.counts.OthersDeleted++
	}
	return f.Backend.DeleteObject(bucket, key)
}

func (f *files) DeleteMulti(bucket string, keys ...string) (result gofakes3.MultiDeleteResult, _ error) {
	for _, key := range keys {
		if _, err := f.DeleteObject(bucket, key); err != nil {
			return result, err
		}
		result.Deleted = append(result.Deleted, gofakes3.ObjectID{Key: key})
	}
	return result, nil
}

func (f *files) PutObject(bucket, key string, _ map[string]string, input io.Reader, size int64,
	conditions *gofakes3.PutConditions,
) (result gofakes3.PutObjectResult, _ error) {
	if !filepath.IsLocal(key) {
		return result, gofakes3.ErrInvalidURI
	}
	body, err := gofakes3.ReadAll(input, size)
	if err != nil {
		return result, err
	}
	path := filepath.Join(f.dir, key)
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return result, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if result, err = f.Backend.PutObject(bucket, key, map[string]string{}, http.NoBody, 0, conditions); err != nil {
		return result, err
	}
	if strings.Contains(key, "/pages/") {
		f.counts.PagesWritten++
	}
	return result, os.WriteFile(path, body, 0o640)
}

func (f *files) GetObject(bucket, key string, wanted *gofakes3.ObjectRangeRequest) (*gofakes3.Object, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	object, err := f.Backend.GetObject(bucket, key, nil)
	if err != nil {
		return nil, err
	}
	body, err := os.ReadFile(filepath.Join(f.dir, key))
	if err != nil {
		return nil, err
	}
	object.Size = int64(len(body))
	if object.Range, err = wanted.Range(object.Size); err != nil {
		return nil, err
	}
	if object.Range != nil {
		body = body[object.Range.Start:][:object.Range.Length]
	}
	object.Contents = io.NopCloser(bytes.NewReader(body))
	return object, nil
}
