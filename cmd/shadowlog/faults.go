//go:build faults

package main

import (
	"log"

	"shadowlog/broker"
	"shadowlog/integration/chaos/inject"
)

func init() {
	adjust = func(config *broker.Config) {
		if err := inject.Adjust(config); err != nil {
			log.Fatalf("cannot inject faults: %v", err)
		}
	}
}
