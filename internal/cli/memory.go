package cli

import (
	"runtime"
	"runtime/debug"
)

// firstCollection is how large the process grows before its first collection.
// Most commands end well below it, and so never pay for one.
const firstCollection = 48 << 20

// serverBallast is never touched, so it takes no memory. It spaces out the
// collections of a server whose live heap is tiny and whose every call allocates.
func serverBallast() []byte { return make([]byte, 40<<20) }

// delayCollection puts off the first collection, and then restores the settings.
func delayCollection() {
	percent, limit := debug.SetGCPercent(-1), debug.SetMemoryLimit(firstCollection)
	runtime.AddCleanup(new([64]byte), func(struct{}) {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	}, struct{}{})
}
