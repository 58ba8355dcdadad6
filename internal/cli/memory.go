package cli

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// roomForGarbage is how large the process may grow before collection gets more frequent.
const roomForGarbage = 384 << 20

// paceCollector collects seldom while the heap is small, as most of it is short-lived messages. A large one may
// grow by half. A fixed limit would not do: a fleet needs more than a large chart's garbage should be given.
func paceCollector() {
	debug.SetGCPercent(300)
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/metadata/other:bytes"}}
	for ; ; time.Sleep(250 * time.Millisecond) {
		metrics.Read(inUse)
		var sum int64
		for _, sample := range inUse {
			sum += int64(sample.Value.Uint64())
		}
		debug.SetMemoryLimit(max(roomForGarbage, sum+sum/2))
	}
}
