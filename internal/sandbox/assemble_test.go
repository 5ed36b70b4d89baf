package sandbox

import (
	"encoding/binary"
	"slices"
)

// Just enough of WebAssembly's binary format to write small modules.

func uleb(n int) []byte { return binary.AppendUvarint(nil, uint64(n)) }

func sized(b []byte) []byte { return append(uleb(len(b)), b...) }

func vector(items ...[]byte) []byte { return append(uleb(len(items)), slices.Concat(items...)...) }

func section(id byte, items ...[]byte) []byte { return append([]byte{id}, sized(vector(items...))...) }

// i32 pushes constants, each padded to 5 bytes.
func i32(all ...int32) (code []byte) {
	for _, n := range all {
		code = append(code, 0x41, byte(n)|0x80, byte(n>>7)|0x80, byte(n>>14)|0x80, byte(n>>21)|0x80, byte(n>>28)&0x7f)
	}
	return code
}

func call(function byte) []byte { return []byte{0x10, function} }

func forever(code ...[]byte) []byte {
	return slices.Concat([]byte{0x03, 0x40}, slices.Concat(code...), []byte{0x0c, 0, 0x0b})
}

func when(condition []byte, code ...[]byte) []byte {
	return slices.Concat(condition, []byte{0x04, 0x40}, slices.Concat(code...), []byte{0x0b})
}

func store(at, value int32) []byte { return append(i32(at, value), 0x36, 2, 0) }

// The functions of an assembled module.
const (
	fnRead = iota
	fnEmit
	fnReject
	fnExtra
	fnStart
	fnTransform
)

var (
	unreachable = []byte{0x00}
	inputSize   = []byte{0x20, 0}
	readInput   = slices.Concat(i32(0), call(fnRead))
	// echo clears the partition, and keeps the input's topic.
	echo      = slices.Concat(store(16, -1), i32(0), inputSize, call(fnEmit))
	growOrDie = forever(when(slices.Concat(i32(16), []byte{0x40, 0}, i32(-1), []byte{0x46}), unreachable))
)

// module reads its input, runs onBad if the value ends in "!", and echoes it.
type module struct {
	onBad, start []byte
	pages        int
	// One more import, whose parameters are i32 unless given, and which returns an i32.
	from, name string
	params     []byte
	export     string
}

func (m module) program() Program {
	if m.start == nil {
		m.start = i32(abiVersion)
	}
	if m.from == "" {
		m.from, m.name = "wasi_snapshot_preview1", "sched_yield"
	}
	if m.export == "" {
		m.export = exportTransform
	}
	typeOf := func(params, results []byte) []byte { return slices.Concat([]byte{0x60}, sized(params), sized(results)) }
	named := func(name string, kind, index byte) []byte { return append(sized([]byte(name)), kind, index) }
	imported := func(from, name string, t byte) []byte { return append(sized([]byte(from)), named(name, 0, t)...) }
	body := func(code ...[]byte) []byte {
		return sized(slices.Concat([]byte{0}, slices.Concat(code...), []byte{0x0b}))
	}
	isBad := slices.Concat(inputSize, i32(1), []byte{0x6b, 0x2d, 0, 0}, i32('!'), []byte{0x46})
	p := script("")
	p.Language, p.Code = Wasm, slices.Concat([]byte("\x00asm\x01\x00\x00\x00"),
		section(1, typeOf([]byte{0x7f}, nil), typeOf([]byte{0x7f, 0x7f}, nil), typeOf(nil, []byte{0x7f}), typeOf(m.params, []byte{0x7f})),
		section(2, imported(abiModule, "read", 0), imported(abiModule, "emit", 1), imported(abiModule, "reject", 1), imported(m.from, m.name, 3)),
		section(3, []byte{2}, []byte{0}),
		section(4, []byte{0x70, 0, 0}),
		section(5, append([]byte{0}, uleb(max(1, m.pages))...)),
		section(7, named("memory", 2, 0), named(exportStart, 0, fnStart), named(m.export, 0, fnTransform)),
		section(10, body(m.start), body(readInput, when(isBad, m.onBad), echo)))
	return p
}
