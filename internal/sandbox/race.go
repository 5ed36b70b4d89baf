//go:build race

package sandbox

// dataFactor allows for the race detector's shadow of the heap.
const dataFactor = 4
