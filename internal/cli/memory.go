package cli

import (
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// roomForGarbage is how large the process may grow before collection gets more frequent.
	roomForGarbage = 384 << 20
	// manyReleases is where a run's heap is no longer a chart's doing.
	manyReleases = 100
)

// paceCollector collects seldom while the heap is small, as most of it is short-lived messages. A heap that a few
// releases have made large may grow by half. One of many may treble, or a fleet would spend a quarter of its time collecting.
func (a *app) paceCollector() {
	debug.SetGCPercent(300)
	inUse := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/memory/classes/metadata/other:bytes"}}
	for ; ; time.Sleep(250 * time.Millisecond) {
		metrics.Read(inUse)
		var sum int64
		for _, sample := range inUse {
			sum += int64(sample.Value.Uint64())
		}
		limit := sum + sum/2
		if a.releases.Load() > manyReleases {
			limit = 3 * sum
		}
		debug.SetMemoryLimit(max(roomForGarbage, limit))
	}
}
