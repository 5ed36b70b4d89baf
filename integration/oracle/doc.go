// Package oracle sends the same scripted requests to Apache Kafka and to Shadowlog, and compares the answers.
//
// A script runs once for each version of the APIs that it is about, in one session on each server. Sessions run side by
// side, each on one goroutine and with its own names for topics, groups and transactions. Whole answers are compared, after
// what must differ is mapped away: IDs, ports, clock times, leader epochs, the order of keyed lists and the wording of messages.
//
// There are two pairs of servers. The open pair has no access control. The guarded pair has SASL and ACLs: there, users with
// few rights send every API, and random sets of ACLs are decided in bulk. -seed and -sets choose those.
//
// Every other difference must be in testdata/differences.txt, under a case that docs/compatibility.md explains, and every
// line of that file must still occur. A failure prints lines in that file's format. To run one script and see Kafka's answers:
//
//	go test -tags disable_grpc_modules,integration ./integration/oracle -v -run 'Kafka/open/fetch_sessions' -answers
package oracle
