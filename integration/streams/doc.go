// Package streams tests the built binary with a Kafka Streams job, integration/java/Counts.java.
package streams
