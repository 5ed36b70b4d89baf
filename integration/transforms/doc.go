// Package transforms runs the examples on a real cluster, through the command line.
package transforms
