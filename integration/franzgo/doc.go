// Package franzgo runs franz-go's own test suite, at the version in go.mod, against the built binary.
//
//	go test -tags integration ./integration/franzgo -v              the short form
//	go test -tags integration ./integration/franzgo -v -args -full  with the suite's own number of records
package franzgo
