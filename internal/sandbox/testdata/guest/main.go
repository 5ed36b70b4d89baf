// A transform that does what each record's value says.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"shadowlog/sdk/transform"
)

func init() {
	if os.Getenv("FORGET") == "" {
		transform.Register(obey)
	}
}

func main() {}

var kept [][]byte

func obey(r transform.Record) ([]transform.Record, error) {
	switch verb, rest, _ := strings.Cut(string(r.Value), " "); verb {
	case "reject":
		return []transform.Record{r}, errors.New(rest)
	case "panic":
		panic(rest)
	case "grow":
		for {
			kept = append(kept, make([]byte, 1<<20))
		}
	case "sleep":
		time.Sleep(time.Hour)
	case "print":
		fmt.Print(rest)
	case "env":
		r.Value = []byte(strings.Join(os.Environ(), " "))
	case "read":
		_, err := os.ReadFile(rest)
		return nil, err
	case "write":
		return nil, os.WriteFile(rest, r.Value, 0o600)
	case "route":
		return []transform.Record{
			transform.Record{Topic: "other", Value: fmt.Append(nil, r.Source), Time: time.UnixMilli(5)}.ToPartition(0), {Key: r.Key},
		}, nil
	}
	return []transform.Record{r}, nil
}
