// Package connect tests the built binary with Kafka Connect, and with MirrorMaker 2, which is built on it.
//
// scripts/install-tools.sh copies the jars that pom.xml lists into .tools/connectors.
package connect
