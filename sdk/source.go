// Package sdk holds the source of the Go SDK, which `shadowlog transform init` copies into a new project.
package sdk

import "embed"

// Source is the package shadowlog/sdk/transform, under transform/.
//
//go:embed transform/transform.go transform/encoding.go transform/abi_wasip1.go
var Source embed.FS
