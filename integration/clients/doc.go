// Package clients tests the built binary with seven Kafka client libraries, on their usual settings.
//
// Those that are not Go's run as programs: kcat, the scripts in testdata, and integration/java/Client.java. A record is
// a line "key:value", and each of these programs but kcat takes the same commands:
//
//	produce  BROKERS TOPIC FILE                     sends each line to the partition that the library picks for its key
//	transact BROKERS TOPIC ABORTED COMMITTED GROUP  sends each file in a transaction, with an offset for the group
//	consume  BROKERS TOPIC GROUP COUNT PROTOCOL     prints "partition offset key:value" COUNT times, commits and leaves
//
// The aborted transaction has offset 9 for partition 1, and the committed one offset 2 for partition 0.
//
// To test ways to log in, the scripts take more settings from LOGIN_SETTINGS, and Secure.java runs many cases in one JVM.
package clients
