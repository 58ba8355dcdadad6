package steps_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestMain(m *testing.M) { testrelease.Main(m) }

func requireSuperseded(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	require.Equal(t, fault.ClassSuperseded, fault.Classify(err).Class, err)
}

func configMaps(t *testing.T, r *testrelease.Release) (names []string) {
	t.Helper()
	helms := metav1.ListOptions{LabelSelector: "app.kubernetes.io/managed-by=Helm"}
	list, err := r.Admin.Typed.CoreV1().ConfigMaps(r.Spec.Namespace).List(t.Context(), helms)
	require.NoError(t, err)
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names
}

// liveThrough installs a release, upgrades it, rolls it back and uninstalls it, each with take.
// Each must end as it does without faults, and create its hook once.
func liveThrough(t *testing.T, take func(*testrelease.Run)) {
	r := testrelease.New(t)
	for i, c := range []struct {
		goal             protocol.Goal
		values, statuses string
		objects          []string
	}{
		{protocol.GoalDeploy, "hook=succeed,extra=first", "1 deployed", []string{"first", "settings"}},
		{protocol.GoalDeploy, "color=blue,extra=second", "1 superseded, 2 deployed", []string{"second", "settings"}},
		{protocol.GoalRollback, "", "1 superseded, 2 superseded, 3 deployed", []string{"first", "settings"}},
		{protocol.GoalUninstall, "", "", nil},
	} {
		r.Set(c.values)
		run := r.NewRun()
		run.Lock.Goal = c.goal
		take(run)
		require.Equal(t, c.statuses, r.Statuses())
		require.Equal(t, c.objects, configMaps(t, r))
		require.Equal(t, i+1, r.HooksCreated())
	}
}

func TestARepeatedStepWritesNothingMore(t *testing.T) {
	t.Parallel()
	liveThrough(t, func(run *testrelease.Run) {
		for _, step := range run.Steps() {
			require.NoError(t, run.Try(step), step)
			writes := run.Writes()
			require.NoError(t, run.Try(step), "%s, by the same worker", step)
			run.ChangeWorker()
			require.NoError(t, run.Try(step), "%s, by another worker", step)
			require.Equal(t, writes, run.Writes(), step)
		}
	})
}

func TestALostReplyAddsNoRevisionAndRepeatsNoHook(t *testing.T) {
	t.Parallel()
	liveThrough(t, func(run *testrelease.Run) {
		for _, step := range run.Steps() {
			var lost sync.Map
			run.Proxy.Intercept(func(request faultproxy.Request) faultproxy.Fault {
				_, again := lost.LoadOrStore(request.Method+request.Path+request.Name, true)
				if again || !request.IsWrite() {
					return faultproxy.Pass()
				}
				return faultproxy.RequestTimedOut().Committed()
			})
			err := run.Try(step)
			for tries := 1; err != nil && tries < 10; tries++ {
				require.Equal(t, fault.ClassTransient, fault.Classify(err).Class, "%s: %v", step, err)
				err = run.Try(step)
			}
			require.NoError(t, err, step)
		}
	})
}

func TestAnUnchangedReleaseIsNotEvenLocked(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	r.Deploy()
	run := r.NewRun()
	run.Finish()
	require.Equal(t, protocol.WorkNone, run.Decision.Work)
	require.Empty(t, run.Writes())
}

func TestAStepWhoseRecordWasTakenIsSupersededAndWritesNothing(t *testing.T) {
	t.Parallel()
	for name, take := range map[string]func(*testing.T, *testrelease.Release){
		"another run has resumed it": func(_ *testing.T, r *testrelease.Release) {
			r.NewRun().StopBefore(testrelease.RunHook)
		},
		"another run has made the next": func(_ *testing.T, r *testrelease.Release) {
			r.Set("color=blue")
			r.NewRun().StopBefore(testrelease.RunHook)
		},
		"somebody has deleted it": func(t *testing.T, r *testrelease.Release) {
			require.NoError(t, r.Records().Delete(t.Context(), r.History().Newest()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := testrelease.New(t)
			r.Set("hook=succeed")
			run := r.NewRun()
			run.StopBefore(testrelease.RunHook)
			take(t, r)
			writes := run.Writes()
			for _, step := range []testrelease.Step{
				testrelease.RunHook, testrelease.Apply, testrelease.Wait, testrelease.RecordStatus,
				testrelease.DeleteObjects,
			} {
				run.ChangeWorker()
				requireSuperseded(t, run.Try(step))
				require.Equal(t, writes, run.Writes(), step)
			}
		})
	}
}

func TestAStepThatWasFrozenLooksAtItsRecordAgainBeforeItWrites(t *testing.T) {
	t.Parallel()
	const fenceTrustsFor = time.Second
	r := testrelease.New(t)
	r.Deploy()
	r.Set("color=blue")
	run := r.NewRun()
	run.StopBefore(testrelease.Apply)
	r.Set("color=green")
	successor := r.NewRun()

	var once sync.Once
	run.Proxy.Intercept(func(request faultproxy.Request) faultproxy.Fault {
		if request.Name == "settings" {
			once.Do(func() {
				for _, step := range successor.Steps() {
					assert.NoError(t, successor.Try(step), step)
				}
				time.Sleep(fenceTrustsFor)
			})
		}
		return faultproxy.Pass()
	})
	requireSuperseded(t, run.Try(testrelease.Apply))
	require.Equal(t, "green", r.Setting("color"))
}

func TestADeadRunsRevisionIsResumedOnlyWithTheSameInput(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		diesBefore      testrelease.Step
		color, statuses string
		hooks           int
	}{
		{testrelease.RecordPending, "red", "1 deployed", 1},
		{testrelease.RunHook, "red", "1 deployed", 1},
		{testrelease.Apply, "red", "1 deployed", 1},
		{testrelease.RecordStatus, "red", "1 deployed", 1},
		{testrelease.Unlock, "red", "1 deployed", 1},
		{testrelease.RunHook, "blue", "1 failed, 2 deployed", 1},
		{testrelease.RecordStatus, "blue", "1 failed, 2 deployed", 2},
	} {
		t.Run(fmt.Sprintf("%s follows before %s", c.color, c.diesBefore), func(t *testing.T) {
			t.Parallel()
			r := testrelease.New(t)
			r.Set("hook=succeed,color=red")
			r.NewRun().StopBefore(c.diesBefore)
			r.Set("color=" + c.color)
			r.Deploy()
			require.Equal(t, c.statuses, r.Statuses())
			require.Equal(t, c.color, r.Setting("color"))
			require.Equal(t, c.hooks, r.HooksCreated())
		})
	}
}

func TestAFailedHookIsNotRunAgainAndLeavesTheLastRevisionDeployed(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	r.Deploy()
	r.Set("hook=fail")
	run := r.NewRun()
	run.StopBefore(testrelease.RunHook)
	for range 2 {
		err := run.Try(testrelease.RunHook)
		require.ErrorContains(t, err, "pre-upgrade hook")
		require.Equal(t, fault.ClassPermanent, fault.Classify(err).Class)
		require.Equal(t, api.ReasonHook, fault.Classify(err).Reason)
	}
	require.Equal(t, 1, r.HooksCreated())

	failed := protocol.StatusStep{Failure: new("the hook has failed"), Reach: protocol.ReachNothing}
	failed.Revision = run.Revision.Ref
	require.NoError(t, run.Attempt(func(ctx context.Context, a *steps.Attempt) error {
		_, err := steps.RecordStatus(ctx, a, failed)
		return err
	}))
	require.Equal(t, "1 deployed, 2 failed", r.Statuses())
}
