// Package integration tests the built binary from outside, with real clients and a real object store.
//
//	scripts/install-tools.sh
//	go test -count=1 -tags integration ./integration/...
//
// A missing tool fails a test. Everything listens on loopback, and ends with the test that started it.
package integration
