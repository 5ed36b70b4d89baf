// Package bench measures the built binary beside the disk that it runs on. `make bench` runs it.
//
// The load comes from a raw client that sends prepared frames and does not decode records, because a real client
// would take most of a small machine's CPU.
package bench
