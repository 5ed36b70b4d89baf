package s3

import (
	"bytes"
	"sync"
)

// lentBody is a request body whose bytes can be taken back. net/http may go on reading a body after the call
// has failed, and by then the caller has reused the buffer.
type lentBody struct {
	mu     sync.Mutex
	reader *bytes.Reader
}

func newLentBody(data []byte) *lentBody { return &lentBody{reader: bytes.NewReader(data)} }

func (b *lentBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reader.Read(p)
}

func (b *lentBody) Seek(offset int64, whence int) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reader.Seek(offset, whence)
}

// revoke ends the body early, which makes a request that is still sending it fail.
func (b *lentBody) revoke() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reader.Reset(nil)
}
