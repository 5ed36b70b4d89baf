// Package release says which build this is.
package release

import "runtime/debug"

// stamped is set by `make dist`.
var stamped string

// Version is the one that was stamped, or else the one that Go made from the repository's tags and commit.
func Version() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "unreleased"
}
