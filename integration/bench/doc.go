// Package bench measures the built binary. `make bench` runs one node beside the disk that it runs on, and
// `make bench ARGS='-bench Cluster'` runs failover, moves, idle partitions and bulk produce on several.
//
// Bulk load comes from a raw client that sends prepared frames and does not decode records, because a real client
// would take most of a small machine's CPU. Pauses are timed through franz-go.
package bench
