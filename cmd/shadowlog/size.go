package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"shadowlog/broker"
	"shadowlog/internal/human"
)

// size is a flag that takes bytes as people write them.
type size int64

const autoSize = "auto"

func (s *size) Set(text string) error {
	if strings.EqualFold(text, autoSize) {
		*s = broker.Auto
		return nil
	}
	n, err := human.Size(text)
	if err != nil {
		return fmt.Errorf("%w, or auto", err)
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

// number is a count that the node can pick by itself.
type number int

func (n *number) Set(text string) error {
	value, err := strconv.ParseUint(text, 10, 31)
	if *n = number(value); text == "auto" {
		*n = broker.Auto
	} else if err != nil {
		return errors.New("write a whole number, or auto")
	}
	return nil
}

func (n *number) String() string {
	if *n == broker.Auto {
		return "auto"
	}
	return strconv.Itoa(int(*n))
}

func (*number) Type() string { return "number" }
