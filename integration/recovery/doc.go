// Package recovery tests disaster recovery through the built binary: a cluster that is destroyed under
// transactions, and the commands of the runbooks.
package recovery
