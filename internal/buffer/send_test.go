package buffer

import (
	"bytes"
	"math/rand/v2"
	"net"
	"testing"
)

type recorder struct {
	net.Conn
	got    []byte
	writes int
}

func (r *recorder) Write(p []byte) (int, error) {
	r.got, r.writes = append(r.got, p...), r.writes+1
	return len(p), nil
}

func TestSendJoinsSmallPiecesAndKeepsEveryByte(t *testing.T) {
	const seed = 1
	t.Log("seed", seed)
	rng, source := rand.New(rand.NewPCG(seed, 0)), rand.NewChaCha8([32]byte{seed})
	for range 500 {
		pieces, socket := make(net.Buffers, 2+rng.IntN(10)), &recorder{}
		for i := range pieces {
			pieces[i] = make([]byte, []int{0, 1, rng.IntN(100), recordSize - 1, recordSize, rng.IntN(4 * recordSize)}[rng.IntN(6)])
			_, _ = source.Read(pieces[i])
		}
		want := bytes.Join(pieces, nil)
		if err := Send(socket, pieces); err != nil || !bytes.Equal(socket.got, want) || socket.writes > len(want)/recordSize+1 {
			t.Fatalf("%d bytes of %d were sent in %d writes: %v", len(socket.got), len(want), socket.writes, err)
		}
	}
}
