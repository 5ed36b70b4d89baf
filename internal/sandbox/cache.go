package sandbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"github.com/tetratelabs/wazero"
)

// spareModules is how many compiled modules are kept that no function uses.
const spareModules = 4

// cacheDirOf gives each module a directory, since wazero does not tell which of its files is whose.
func (h *Host) cacheDirOf(p Program) string {
	root, err := filepath.Abs(h.opts.CacheDir)
	if h.opts.CacheDir == "" || p.Language != Wasm || err != nil {
		return ""
	}
	sum := sha256.Sum256(p.Code)
	return filepath.Join(root, hex.EncodeToString(sum[:]))
}

// pruneCache ignores errors: at worst a module is compiled again, or stays until the next time.
func (h *Host) pruneCache() {
	entries, _ := os.ReadDir(h.opts.CacheDir)
	used := map[string]bool{}
	h.mu.Lock()
	for f := range h.functions {
		used[filepath.Base(f.cacheDir)] = true
	}
	h.mu.Unlock()
	var spare []os.FileInfo
	for _, e := range entries {
		sum, err := hex.DecodeString(e.Name())
		if err != nil || len(sum) != sha256.Size {
			continue
		}
		if used[e.Name()] {
			_ = os.Chtimes(filepath.Join(h.opts.CacheDir, e.Name()), time.Time{}, time.Now())
		} else if info, err := e.Info(); err == nil {
			spare = append(spare, info)
		}
	}
	slices.SortFunc(spare, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range spare[min(len(spare), spareModules):] {
		_ = os.RemoveAll(filepath.Join(h.opts.CacheDir, info.Name()))
	}
}

// sumName is the file in a module's directory that has the checksum of the others. wazero's own leaves out where each function
// starts, and damage there would crash every worker, or run the wrong code.
const sumName = "checksum"

// cacheSum also covers the build, so that an upgrade leaves no old files. It is nil if they cannot be read.
func cacheSum(dir string) []byte {
	sum := crc32.NewIEEE()
	if build, known := debug.ReadBuildInfo(); known {
		_, _ = io.WriteString(sum, build.String())
	}
	files := os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() || path == sumName {
			return err
		}
		file, err := files.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		_, _ = io.WriteString(sum, path)
		_, err = io.Copy(sum, file)
		return err
	})
	if err != nil {
		return nil
	}
	return sum.Sum(nil)
}

// withCache has compile use a module's directory, which is emptied unless it is as a worker has left it. It reports whether that worked.
func withCache(dir string, compile func(wazero.CompilationCache) error) bool {
	stored, _ := os.ReadFile(filepath.Join(dir, sumName))
	sound := len(stored) > 0 && bytes.Equal(stored, cacheSum(dir))
	if !sound && os.RemoveAll(dir) != nil {
		return false
	}
	if cache, err := wazero.NewCompilationCacheWithDir(dir); err != nil || compile(cache) != nil {
		_ = os.RemoveAll(dir)
		return false
	}
	// Even a sound one may have a new file, for another kind of processor.
	if sum := cacheSum(dir); !sound || !bytes.Equal(sum, stored) {
		_ = os.WriteFile(filepath.Join(dir, sumName), sum, 0o600) // or else the next worker compiles again
	}
	return true
}
