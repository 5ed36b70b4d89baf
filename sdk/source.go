// Package sdk holds the files that `shadowlog transform init` copies into a new project.
package sdk

import "embed"

// Source has the package shadowlog/sdk/transform under transform/, and a first transform under starter/go/ and starter/js/.
//
//go:embed transform/transform.go transform/encoding.go transform/abi_wasip1.go starter
var Source embed.FS
