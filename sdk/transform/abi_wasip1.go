package transform

import "unsafe"

const abiVersion = 1

//go:wasmimport shadowlog read
//go:noescape
func hostRead(to unsafe.Pointer)

//go:wasmimport shadowlog emit
//go:noescape
func hostEmit(record unsafe.Pointer, size uint32)

//go:wasmimport shadowlog reject
//go:noescape
func hostReject(text unsafe.Pointer, size uint32)

var (
	input  []byte
	shared codec
)

func emit(record []byte) { hostEmit(unsafe.Pointer(&record[0]), uint32(len(record))) }

func reject(text string) { hostReject(unsafe.Pointer(unsafe.StringData(text)), uint32(len(text))) }

//go:wasmexport shadowlog_start
func start() int32 {
	if registered == nil {
		reject("no function is registered: call transform.Register from init, since main never runs")
	}
	return abiVersion
}

//go:wasmexport shadowlog_transform
func run(size uint32) {
	if int(size) > len(input) {
		input = make([]byte, size+size/4)
	}
	hostRead(unsafe.Pointer(&input[0]))
	if err := shared.apply(input[:size], emit); err != nil {
		reject(err.Error())
	}
}
