// Command passthrough is the transform that changes nothing. It shows what running a transform costs.
package main

import "shadowlog/sdk/transform"

func init() { transform.Register(pass) }

func main() {}

// The SDK is done with the outputs before the next call, so one slice serves them all.
var out [1]transform.Record

func pass(r transform.Record) ([]transform.Record, error) {
	out[0] = r
	return out[:], nil
}
