package report

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/mattn/go-runewidth"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/plaintext"
)

func openRun(releases int) api.RunStatus {
	run := api.RunStatus{Operation: api.OperationDeploy, Stack: "shop", Phase: api.PhaseProgressing, StartedAt: start}
	for i := range releases {
		run.Releases = append(run.Releases, api.ReleaseStatus{Namespace: "shop", Name: fmt.Sprint("r", i), Phase: api.PhaseWaiting})
	}
	return run
}

func begin(r *api.ReleaseStatus, message string) {
	r.Phase, r.StartedAt, r.Step, r.Message = api.PhaseProgressing, start, "wait", message
}

func TestALogGetsALineForEachChangeAndAReminderEachMinute(t *testing.T) {
	var log strings.Builder
	v, run := newPlainView(&log), openRun(2)
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	begin(&run.Releases[0], "Deployment/db:\n0 of 1 ready")
	for second := range 100 {
		v.update(&run, at(second))
		v.tick(at(second))
	}
	run.Releases[0] = finished("r0", api.PhaseDeployed, 100)
	run.Releases[0].Revision = 2
	v.update(&run, at(100))
	same(t, log.String(), `
03:04:05 deploy shop: progressing
03:04:05 shop/r0: progressing: wait: Deployment/db: 0 of 1 ready
03:05:05 deploy shop: still progressing for 1m00s: 1 progressing, 1 waiting
03:05:05 shop/r0: still progressing after 1m00s: wait: Deployment/db: 0 of 1 ready
03:05:45 shop/r0: deployed in 1m40s: revision 2
`)
}

func TestALogSaysWaitingOnce(t *testing.T) {
	var log strings.Builder
	run := openRun(1)
	run.Releases[0].Message = "waiting for shop/db"
	newPlainView(&log).update(&run, start)
	has(t, log.String(), "03:04:05 shop/r0: waiting for shop/db\n")
}

func TestAmongThousandsTheLiveViewShowsWhatMatters(t *testing.T) {
	run := openRun(5000)
	for i := range 3000 {
		run.Releases[i] = finished(run.Releases[i].Name, api.PhaseDeployed, 1)
	}
	run.Releases[7].Phase, run.Releases[7].Message = api.PhaseFailed, "no such chart"
	begin(&run.Releases[4000], "0 of 1 ready")
	same(t, strings.Join(frame{run: &run, now: start.Add(20 * time.Second), width: 90, height: 4}.lines(), "\n"), `
deploy shop: progressing for 20s: 1 failed, 1 progressing, 1999 waiting, 2999 deployed
✗ shop/r7     failed        1.0s  no such chart
⠋ shop/r4000  progressing    20s  wait: 0 of 1 ready
  … and 1999 waiting, 2999 deployed`)
}

func TestACauseThatDoesNotFitBesideItsReleaseGoesBelow(t *testing.T) {
	for _, run := range []api.RunStatus{openRun(1), openRun(100)} {
		begin(&run.Releases[0], "Deployment/api: pod api-7d9 is waiting: ImagePullBackOff")
		has(t, strings.Join(frame{run: &run, now: start, width: 50, height: 9}.lines(), "\n"), "wait\n    Deployment/api: pod api-7d9 is waiting:\n    ImagePullBackOff")
	}
}

func TestAFrameFitsAnyTerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		run := awkwardRun.Draw(t, "run")
		f := frame{run: &run, now: start, width: rapid.IntRange(0, 120).Draw(t, "width"), height: rapid.IntRange(0, 20).Draw(t, "height")}
		lines := f.lines()
		if len(lines) > f.height {
			t.Fatalf("%d lines", len(lines))
		}
		for _, line := range lines {
			if runewidth.StringWidth(line) > f.width || plaintext.Clean(line) != line ||
				strings.Contains(line, "\n") || runnerCommand.MatchString(line) {
				t.Fatalf("line %q", line)
			}
		}
	})
}

func TestTheLiveViewRedrawsInPlaceAndLeavesOnlyItsNotes(t *testing.T) {
	var screen strings.Builder
	v, run := &liveView{w: &screen, size: func() (int, int) { return 80, 24 }}, openRun(2)
	v.update(&run, start)
	screen.Reset()
	v.tick(start)
	same(t, screen.String(), "")
	const erase = "\r\x1b[3A\x1b[?7l\x1b[2K\n\x1b[2K\n\x1b[2K\n\x1b[2K\x1b[3A\x1b[?7h"
	v.note("cancelling", start)
	has(t, screen.String(), erase+"cancelling\n", "shop/r1")
	screen.Reset()
	v.close()
	same(t, screen.String(), erase)
}

func TestAClosedProgressStaysSilent(t *testing.T) {
	var log strings.Builder
	p := NewProgress(&log)
	p.Close()
	p.Close()
	p.Update(openRun(1))
	same(t, log.String(), "")
}

func BenchmarkFiveThousandReleases(b *testing.B) {
	run := openRun(5000)
	for i := range 2500 {
		begin(&run.Releases[2*i], "0 of 1 ready")
	}
	for name, v := range map[string]view{"plain": newPlainView(io.Discard), "live": &liveView{w: io.Discard, size: func() (int, int) { return 120, 50 }}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				v.update(&run, start)
				v.tick(start)
			}
		})
	}
}
