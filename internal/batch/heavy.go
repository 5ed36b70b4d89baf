package batch

import (
	"context"
	"errors"
	"runtime"
)

// A light batch decompresses to at most lightSize, or lightRatio times its own.
const (
	lightSize  = 2 << 20
	lightRatio = 16
)

// ErrHeavy means that a batch is costly to check, and must go to AdmitHeavy.
var ErrHeavy = errors.New("the batch is costly to decompress")

// heavyChecks leaves most of the CPU, and of the decompressors, to ordinary batches.
var heavyChecks = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/4))

// AdmitLight is Admit for a batch that costs little more to check than it did to send.
func (b Batch) AdmitLight() (Summary, error) {
	sum, err := b.admit(min(max(lightSize, lightRatio*int64(len(b))), MaxDecompressed-1))
	if errors.Is(err, ErrTooLarge) {
		err = ErrHeavy
	}
	return sum, err
}

// AdmitHeavy is Admit in turn with other heavy batches, so that compression bombs hold up only each other.
func (b Batch) AdmitHeavy(ctx context.Context) (Summary, error) {
	select {
	case heavyChecks <- struct{}{}:
		defer func() { <-heavyChecks }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return Summary{}, context.Cause(ctx)
	}
	return b.Admit()
}
