package cloud

import (
	"errors"
	"io"
	"sync"
)

var errRevoked = errors.New("the upload is over")

// Body is a request body that can be taken back. net/http may go on reading a body after the call has failed,
// and by then the caller has reused the buffer.
type Body struct {
	mu     sync.Mutex
	source io.ReadSeeker
}

// Lend wraps a source until Revoke.
func Lend(source io.ReadSeeker) *Body { return &Body{source: source} }

func (b *Body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source == nil {
		return 0, errRevoked
	}
	return b.source.Read(p)
}

// Seek lets an SDK send the body again.
func (b *Body) Seek(offset int64, whence int) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.source == nil {
		return 0, errRevoked
	}
	return b.source.Seek(offset, whence)
}

// Revoke makes a request that is still sending the body fail.
func (b *Body) Revoke() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.source = nil
}
