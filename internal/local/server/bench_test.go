package server

import (
	"strconv"
	"testing"
	"time"
)

// BenchmarkCommand measures whole processes, from their start to their exit.
func BenchmarkCommand(b *testing.B) {
	for _, job := range []string{"empty", "steps", "children"} {
		for _, state := range []string{"new", "existing"} {
			b.Run(job+"/"+state, func(b *testing.B) {
				path := b.TempDir()
				finish(b, job, path)
				var cpu time.Duration
				for b.Loop() {
					if state == "new" {
						path = b.TempDir()
					}
					ended := finish(b, job, path)
					cpu += ended.UserTime() + ended.SystemTime()
				}
				b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
			})
		}
	}
}

// BenchmarkRunningServer measures workflows on a server that is already up.
func BenchmarkRunningServer(b *testing.B) {
	for _, job := range []string{"steps", "children", "retry"} {
		b.Run(job, func(b *testing.B) {
			c := here(b, b.TempDir())
			for i := 0; b.Loop(); i++ {
				check(b, c.run(b.Context(), strconv.Itoa(i), job))
			}
		})
	}
}

// BenchmarkStart measures the way to the first finished workflow, without the
// process's own start.
func BenchmarkStart(b *testing.B) {
	path := b.TempDir()
	for b.Loop() {
		c := must(startCommand(b.Context(), path))(b)
		check(b, c.run(b.Context(), c.session.ID, "empty"))
		b.StopTimer()
		c.worker.Stop()
		c.Close()
		<-c.Released()
		check(b, c.session.Close())
		b.StartTimer()
	}
}
