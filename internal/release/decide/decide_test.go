package decide_test

import (
	"slices"
	"testing"
	"time"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var now = time.Unix(1_800_000_000, 0)

func helms(status release.Status, age time.Duration) record.Head {
	return record.Head{Status: status, Meta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age))}}
}

func ours(status release.Status, verb protocol.Verb, digest string) record.Head {
	return record.Head{Status: status, Mark: &record.Mark{Verb: verb, Digest: digest}}
}

func afterNewerRun(digest string) decide.Situation {
	s := situation(ours("deployed", protocol.VerbUpgrade, digest))
	s.Newer = "newer"
	return s
}

func situation(heads ...record.Head) decide.Situation {
	for i := range heads {
		heads[i].Revision = i + 1
	}
	return decide.Situation{History: heads, StaleAfter: time.Minute, Now: now}
}

func TestDeployDecidesByTheNewestRevision(t *testing.T) {
	old, same, a := helms("deployed", time.Hour), ours("deployed", protocol.VerbInstall, "a"), decide.Input{Digest: "a"}
	flagged, stacked := ours("deployed", protocol.VerbInstall, "a"), ours("deployed", protocol.VerbInstall, "a")
	flagged.Mark.Made, stacked.Mark.Made = protocol.Made{Complete: "chart", Stackless: true}, protocol.Made{Complete: "chart"}
	for name, c := range map[string]struct {
		decide.Situation
		in   decide.Input
		want decide.Standing
	}{
		"no release":                    {situation(), a, decide.Absent},
		"never deployed":                {situation(helms("failed", 0)), a, decide.Absent},
		"uninstalled":                   {situation(helms("superseded", 0), helms("uninstalled", 0)), a, decide.Absent},
		"same input":                    {situation(same), a, decide.Unchanged},
		"same input, which failed":      {situation(old, ours("failed", protocol.VerbUpgrade, "a")), a, decide.Outdated},
		"other input":                   {situation(same), decide.Input{Digest: "b"}, decide.Outdated},
		"server-side is asked for":      {situation(same), decide.Input{Digest: "a", Method: api.ServerSideTrue}, decide.Outdated},
		"either method will do":         {situation(same), decide.Input{Digest: "a", Method: api.ServerSideAuto}, decide.Unchanged},
		"left open with another method": {situation(old, ours("pending-upgrade", protocol.VerbUpgrade, "a")), decide.Input{Digest: "a", Method: api.ServerSideTrue}, decide.Abandoned},
		"redeploy":                      {situation(same), decide.Input{Digest: "a", Redeploy: true}, decide.Outdated},
		"post-rendered by a program":    {situation(same), decide.Input{Digest: "a", Opaque: true}, decide.Unproven},
		"reused values":                 {situation(same), decide.Input{Digest: "b", Reuses: true}, decide.Unproven},
		"a stack follows flags":         {situation(flagged), decide.Input{Digest: "b", StackChart: "chart"}, decide.Unproven},
		"with the same input":           {situation(flagged), decide.Input{Digest: "a", StackChart: "chart"}, decide.Unchanged},
		"with an edited chart":          {situation(flagged), decide.Input{Digest: "b", StackChart: "edited"}, decide.Outdated},
		"flags follow flags":            {situation(flagged), decide.Input{Digest: "b"}, decide.Outdated},
		"a stack follows a stack":       {situation(stacked), decide.Input{Digest: "b", StackChart: "chart"}, decide.Outdated},
		"deployed by Helm":              {situation(old), a, decide.Unproven},
		"left open with the same input": {situation(old, ours("pending-upgrade", protocol.VerbUpgrade, "a")), a, decide.Resumable},
		"left open with other input":    {situation(old, ours("pending-upgrade", protocol.VerbUpgrade, "b")), a, decide.Abandoned},
		"a rollback left open":          {situation(old, ours("pending-rollback", protocol.VerbRollback, "a")), a, decide.Abandoned},
		"an uninstall left open":        {situation(ours("uninstalling", protocol.VerbUninstall, "a")), a, decide.Abandoned},
		"Helm may be at work":           {situation(old, helms("pending-upgrade", time.Minute-time.Second)), a, decide.Busy},
		"Helm counts as dead":           {situation(old, helms("pending-upgrade", time.Minute)), a, decide.Abandoned},
		"unknown":                       {situation(helms("unknown", 0)), a, decide.Abandoned},
		"a newer run was here":          {afterNewerRun("b"), a, decide.Overtaken},
		"a newer run did the same":      {afterNewerRun("a"), a, decide.Unchanged},
	} {
		if got := decide.Deploy(c.Situation, c.in); got.Standing != c.want {
			t.Errorf("%s: got %+v, want %s", name, got, c.want)
		}
	}
}

func TestAutoIsServerSideForAnInstallAndElseAsTheLastRevision(t *testing.T) {
	const auto = api.ServerSideAuto
	for method, want := range map[decide.Method]bool{
		{First: true}: false, {Last: true}: false, {Asked: api.ServerSideFalse, Last: true}: false, {Asked: api.ServerSideTrue}: true,
		{Asked: auto, First: true}: true, {Asked: auto, Last: true}: true, {Asked: auto}: false,
		{Asked: auto, Last: true, Replace: true}: false, {Asked: auto, First: true, Replace: true}: true,
	} {
		if method.ServerSide() != want {
			t.Errorf("%+v: want %t", method, want)
		}
	}
}

func anySituation(t *rapid.T) decide.Situation {
	return situation(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) record.Head {
		head := helms(rapid.SampledFrom([]release.Status{
			"deployed", "superseded", "failed", "uninstalled", "unknown", "uninstalling", "pending-install", "pending-upgrade", "pending-rollback",
		}).Draw(t, "status"), 0)
		if rapid.Bool().Draw(t, "ours") {
			head.Mark = &record.Mark{Reach: rapid.SampledFrom([]record.Reach{"", record.ReachNothing, record.ReachAll}).Draw(t, "reach")}
		}
		return head
	}), 1, 12).Draw(t, "history")...)
}

func TestNoHistoryIsAwaitedOnceItIsStaleOrForced(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := anySituation(t)
		if s.Force = rapid.Bool().Draw(t, "force"); !s.Force {
			s.Now = now.Add(s.StaleAfter)
		}
		want := decide.Clear
		if newest := s.History.Newest(); newest.Open() || newest.Status == release.StatusUnknown {
			want = decide.Abandoned
		}
		if got := decide.Obstacle(s); got.Standing != want {
			t.Fatalf("got %+v, want %s", got, want)
		}
	})
}

func TestPruneSparesTheNewestTheLastGoodAndTheDeployedRevision(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		history, keep := anySituation(t).History, rapid.IntRange(0, 5).Draw(t, "keep")
		lastGood := rapid.IntRange(0, len(history)).Draw(t, "last good")
		pruned := decide.Prune(history, keep, lastGood)
		deployed, _ := history.Deployed()
		for _, spared := range []int{len(history), lastGood, deployed.Revision} {
			if _, gone := pruned.Find(spared); gone {
				t.Fatalf("revision %d was pruned", spared)
			}
		}
		if len(pruned) > 0 && (keep == 0 || len(history)-len(pruned) < keep) {
			t.Fatalf("%d of %d were pruned", len(pruned), len(history))
		}
	})
}

func TestPruneKeepsAFailedRevisionOnlyWhileItsObjectsMayBeLive(t *testing.T) {
	failed := func(reach record.Reach) record.Head {
		return record.Head{Status: release.StatusFailed, Mark: &record.Mark{Reach: reach}}
	}
	good, partly := helms("deployed", 0), failed("")
	for name, c := range map[string]struct {
		decide.Situation
		want []int
	}{
		"applied in part":         {situation(good, partly, partly, partly), nil},
		"never applied":           {situation(good, failed(record.ReachNothing), partly, partly), []int{2}},
		"a later one was applied": {situation(good, partly, partly, failed(record.ReachAll)), []int{2, 3}},
	} {
		var got []int
		for _, head := range decide.Prune(c.History, 2, 1) {
			got = append(got, head.Revision)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: pruned %v, want %v", name, got, c.want)
		}
	}
}
