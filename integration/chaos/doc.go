// Package chaos runs a real cluster and a read replica under load, injects faults, and checks what clients saw.
//
// A run is a row of rounds. A round is up to three faults that overlap, and it ends when each has been undone and
// the nodes are ready. Now and then the cluster must also heal and every client get on. At the end it is read in
// full, and so is a new read replica. A seed fixes the rounds, but not how the nodes' work interleaves with them.
//
// Upkeep is scaled down, so that merging, paging, retention, compaction, deletion and the scrub all meet the faults.
// No fault harms an object, so any damage that a node or a client reports is an anomaly.
//
// Each fault has a goroutine for the length of its round, and a node to itself.
//
//	history   the events of a run, and the checker
//	load      producers, consumers and probes
//	ledger    transactions and consumer groups
//	cluster   processes, and an operator's commands
//	disk      a file system that fills up, stalls and loses power
//	network   partitions between nodes
//	bucket    an S3 server with outages
//	inject    puts disk and network under a binary built with the tag `faults`
//
// `make chaos` is a long run. `make test-integration` has a short one, and `make test-integration-long` shows that
// planted bugs are caught.
package chaos
