// Package overload runs a node under a memory cap, among thousands of clients that misbehave.
package overload
