// Package versus measures Shadowlog and Apache Kafka in turn, with the same load, data, disk and kind of bucket.
//
// It has only benchmarks, which `make bench-kafka` runs. They need Linux, a JDK and about 30 GB of disk.
package versus
