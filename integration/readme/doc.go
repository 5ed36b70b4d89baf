// Package readme runs the README's commands as they are written. Its test needs the integration tag, and the default ports.
package readme
