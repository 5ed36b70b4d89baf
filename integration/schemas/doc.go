// Package schemas tests the built binary's schema registry with confluent-kafka's Python serializers and registry client,
// on their usual settings. Each command of testdata/serializers.py takes a Kafka address and a registry's URL.
package schemas
