package sandbox

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"slices"
	"time"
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
