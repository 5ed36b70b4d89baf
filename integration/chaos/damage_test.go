package chaos

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

func TestWoundRemainsUntilItsFileIsMendedOrGone(t *testing.T) {
	sound := append([]byte("some state"), make([]byte, 4096)...)
	for seed := range uint64(20) {
		for _, damage := range []func(*rand.Rand, string) (wound, error){flipBit, cutFile} {
			path := filepath.Join(t.TempDir(), "file")
			mend := func() {
				if err := os.WriteFile(path, sound, 0o640); err != nil {
					t.Fatal(err)
				}
			}
			mend()
			w, err := damage(rand.New(rand.NewPCG(seed, 0)), path)
			if now, _ := os.ReadFile(path); err != nil || bytes.Equal(now, sound) || !w.remains() {
				t.Fatalf("%s left no wound, error %v", w.what, err)
			}
			if mend(); w.remains() {
				t.Fatalf("%s remains in a sound file", w.what)
			}
			if err := os.Remove(path); err != nil || w.remains() {
				t.Fatalf("%s remains with no file, error %v", w.what, err)
			}
		}
	}
}
