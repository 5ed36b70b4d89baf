// Package tools tests the built binary with Kafka's own command-line tools, and checks what they print.
package tools
