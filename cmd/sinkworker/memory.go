package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// tuneGarbageCollector trades memory for speed up to a limit, unless the environment
// decides. A worker's live heap is small and its garbage is every byte it reads.
func tuneGarbageCollector() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(400)
		followLiveHeap()
	}
}

// followLiveHeap sets the limit, now and after each collection. Tens of thousands of open
// partitions need more than the usual one, under which the collector would never rest.
func followLiveHeap() {
	const usual = 96 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(max(usual, int64(live[0].Value.Uint64()*7/5)))
	runtime.AddCleanup(new([64]byte), func(struct{}) { followLiveHeap() }, struct{}{})
}
