package main

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"shadowlog/broker"
)

// size is a flag that takes bytes as people write them.
type size int64

const autoSize = "auto"

func (s *size) Set(text string) error {
	if strings.EqualFold(text, autoSize) {
		*s = broker.Auto
		return nil
	}
	n, err := humanize.ParseBytes(text)
	// The library drops commas, which would make 1,5GB fifteen.
	if err != nil || n > math.MaxInt64 || strings.Contains(text, ",") {
		return errors.New("write a size such as 512MiB or 1.5GB, or auto")
	}
	*s = size(n)
	return nil
}

func (s *size) String() string {
	if *s == broker.Auto {
		return autoSize
	}
	return humanize.IBytes(uint64(*s))
}

func (*size) Type() string { return "size" }
