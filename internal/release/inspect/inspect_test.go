package inspect_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestMain(m *testing.M) { testrelease.Main(m) }

// open returns an inspection by a new run. The test fails if that run writes anything.
func open(t *testing.T, r *testrelease.Release) (*inspect.Inspection, record.Driver) {
	t.Helper()
	run := r.NewRun()
	run.Owner.Workflow = "inspect"
	inspection, err := inspect.Open(t.Context(), run.Engine, run.Call, run.Owner)
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, request := range run.Proxy.Requests() {
			require.False(t, request.IsWrite(), "an inspection has sent %s %s", request.Method, request.Path)
		}
	})
	return inspection, run.Engine.Driver
}

func ask(t *testing.T, r *testrelease.Release, question protocol.Question) protocol.Finding {
	t.Helper()
	inspection, _ := open(t, r)
	finding, err := inspection.Ask(t.Context(), question, protocol.Terms{})
	require.NoError(t, err, question)
	return finding
}

func changes(finding protocol.Finding) (all []string) {
	for _, object := range finding.Objects {
		all = append(all, object.Change+" "+object.Name)
	}
	return all
}

// quickCheck returns what FindUnchanged says of the release: "unchanged", "changed" or "unknown".
func quickCheck(t *testing.T, r *testrelease.Release) string {
	t.Helper()
	inspection, driver := open(t, r)
	result, _ := inspect.FindUnchanged(t.Context(), driver, []*inspect.Inspection{inspection})
	switch {
	case len(result.Unchanged) > 0:
		return "unchanged"
	case len(result.Changed) > 0:
		return "changed"
	}
	return "unknown"
}

func deleteConfigMap(t *testing.T, r *testrelease.Release, name string) {
	t.Helper()
	err := r.Admin.Typed.CoreV1().ConfigMaps(r.Spec.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{})
	require.NoError(t, err)
}

func TestThePlanAndTheQuickCheckSayWhatADeployWouldDo(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		// since happens after the release has been installed, with the ConfigMaps "settings" and "first".
		since          func(*testrelease.Release)
		answer         protocol.Answer
		objects, hooks []string
		quick          string
	}{
		"the same input": {
			since:  func(*testrelease.Release) {},
			answer: protocol.AnswerNothing, quick: "unchanged",
		},
		"an uninstall": {
			since: func(r *testrelease.Release) {
				run := r.NewRun()
				run.Lock.Goal = protocol.GoalUninstall
				run.Finish()
			},
			answer: protocol.AnswerInstall, objects: []string{"create settings", "create first"}, quick: "changed",
		},
		"other values": {
			since:  func(r *testrelease.Release) { r.Set("color=blue,extra=second,hook=succeed") },
			answer: protocol.AnswerUpgrade, quick: "changed",
			objects: []string{"update settings", "create second", "delete first"},
			hooks:   []string{"pre-upgrade Pod/migrate"},
		},
		"a revision left open": {
			since: func(r *testrelease.Release) {
				r.Set("color=blue")
				r.NewRun().StopBefore(testrelease.Apply)
			},
			answer: protocol.AnswerRepair, objects: []string{"update settings"}, quick: "unknown",
		},
		"a lock left behind": {
			since: func(r *testrelease.Release) {
				r.Set("color=blue")
				r.NewRun().StopBefore(testrelease.Unlock)
			},
			answer: protocol.AnswerNothing, quick: "unknown",
		},
		"drift that nobody asks about": {
			since:  func(r *testrelease.Release) { r.EditSetting("size", "large") },
			answer: protocol.AnswerNothing, quick: "unchanged",
		},
		"drift to correct": {
			since: func(r *testrelease.Release) {
				r.EditSetting("size", "large")
				r.Spec.Drift.Mode = api.DriftCorrect
			},
			answer: protocol.AnswerRepair, objects: []string{"update settings"}, quick: "unknown",
		},
		"a soak that it has not passed": {
			since:  func(r *testrelease.Release) { r.Spec.Soak = &api.Soak{For: api.Duration(time.Hour)} },
			answer: protocol.AnswerRepair, quick: "unknown",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := testrelease.New(t)
			r.Set("extra=first")
			r.Deploy()
			c.since(r)
			plan := ask(t, r, protocol.QuestionPlan)
			require.Equal(t, c.answer, plan.Answer)
			require.ElementsMatch(t, c.objects, changes(plan))
			require.Equal(t, c.hooks, plan.Hooks)
			require.Equal(t, c.quick, quickCheck(t, r))
		})
	}
}

func TestAnAbsentReleaseIsPlannedToGoOnlyIfItIsInstalled(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	install := r.NewRun()
	r.Spec.State = api.StateAbsent
	require.Equal(t, protocol.AnswerNothing, ask(t, r, protocol.QuestionPlan).Answer)
	install.Finish()
	plan := ask(t, r, protocol.QuestionPlan)
	require.Equal(t, protocol.AnswerUninstall, plan.Answer)
	require.Equal(t, []string{"delete settings"}, changes(plan))
}

func TestARejectedInputIsNotUnchangedAndItsPlanFails(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	r.Spec.Soak = &api.Soak{For: api.Duration(time.Hour)}
	run := r.NewRun()
	run.Finish()
	require.NoError(t, run.Attempt(func(ctx context.Context, a *steps.Attempt) error {
		return steps.RecordVerdict(ctx, a, run.Decision.Trial.Subjects[0], protocol.VerdictInput{Rejection: "errors: result 0.31"})
	}))
	r.Spec.Soak = nil
	require.Equal(t, "unknown", quickCheck(t, r))
	fails := ask(t, r, protocol.QuestionPlan).Fails
	require.Len(t, fails, 1)
	require.Contains(t, fails[0], "a deploy will be refused")
}

func TestDriftIsWhatOthersHaveDoneToWhatTheChartSets(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	drift := func() protocol.Finding { return ask(t, r, protocol.QuestionDrift) }
	require.Equal(t, protocol.AnswerSkipped, drift().Answer, "not installed")

	r.Set("extra=first")
	r.Deploy()
	r.EditSetting("theirs", "added")
	require.Equal(t, protocol.AnswerInSync, drift().Answer)

	r.EditSetting("size", "large")
	found := drift()
	require.Equal(t, protocol.AnswerDrifted, found.Answer)
	require.Equal(t, []protocol.FieldChange{{Path: "/data/size", By: "kubectl-edit"}}, found.Objects[0].Fields)

	r.Spec.Drift.Ignore = []api.DriftIgnore{{Paths: []string{"/data/size"}}}
	deleteConfigMap(t, r, "first")
	require.Equal(t, []string{"missing first"}, changes(drift()))

	r.Set("color=blue")
	r.NewRun().StopBefore(testrelease.RecordPending)
	require.Equal(t, protocol.AnswerSkipped, drift().Answer, "a run has the lock")
}

func TestNoAnswerShowsASecret(t *testing.T) {
	t.Parallel()
	const deployed, wanted = "deployed-hunter2", "wanted-hunter3"
	password := func(value string) []api.Values {
		return []api.Values{{Format: api.FormatSet, Data: []byte("password=" + value), Sensitive: true}}
	}
	r := testrelease.New(t)
	r.Spec.Values = password(deployed)
	r.Deploy()
	r.EditSetting("login", "root:"+deployed+"@db")
	r.Spec.Values = password(wanted)
	r.Set("color=turquoise")

	// Helm's own descriptions can quote a value.
	head := r.History().Newest()
	body, err := r.Records().Body(t.Context(), head)
	require.NoError(t, err)
	body.Info.Description = "cannot use " + deployed
	_, err = r.Records().Update(t.Context(), head, body, head.Mark)
	require.NoError(t, err)

	for question, shows := range map[protocol.Question]string{
		protocol.QuestionPlan:   "color: turquoise",
		protocol.QuestionDrift:  "admin:" + redact.Mask,
		protocol.QuestionStatus: "cannot use " + redact.Mask,
	} {
		answer, err := json.Marshal(ask(t, r, question))
		require.NoError(t, err)
		require.Contains(t, string(answer), shows, question)
		for _, secret := range []string{deployed, wanted} {
			require.NotContains(t, string(answer), secret, question)
			require.NotContains(t, string(answer), base64.StdEncoding.EncodeToString([]byte(secret)), question)
		}
	}
}

func TestNoQuestionWritesAnything(t *testing.T) {
	t.Parallel()
	r := testrelease.New(t)
	r.Set("extra=first")
	r.Deploy()
	r.Set("extra=second")
	r.Deploy()
	r.EditSetting("size", "large")
	r.Set("color=blue,extra=third,hook=succeed")
	for _, question := range []protocol.Question{
		protocol.QuestionPlan, protocol.QuestionRollback, protocol.QuestionRender, protocol.QuestionDrift,
		protocol.QuestionStatus, protocol.QuestionNotes, protocol.QuestionList, protocol.QuestionLogs,
		protocol.QuestionInput, protocol.QuestionResolve, protocol.QuestionCompare,
	} {
		ask(t, r, question)
	}
}
