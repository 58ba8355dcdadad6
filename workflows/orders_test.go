package workflows

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/testsuite"

	sdkpb "go.temporal.io/api/sdk/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/patches/details"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func TestWhatMayBeMeantNarrowlyIsNeverTakenWidely(t *testing.T) {
	const cancel, approve = api.SignalCancel, api.SignalApprove
	for _, c := range []struct{ name, payload, refusal string }{
		{cancel, `null`, ""},
		{cancel, `{}`, ""},
		{cancel, `"wrong image"`, ""},
		{cancel, `{"Release": "app", "action": "unblock"}`, ""},
		{cancel, `"app"`, "may be a name or a reason"},
		{cancel, `"ap"`, "may be a name or a reason"},
		{cancel, `"only app, please"`, "may be a name or a reason"},
		{cancel, `"only app."`, "may be a name or a reason"},
		{cancel, `"stop APP please"`, "may be a name or a reason"},
		{cancel, "\"cancel (`app`)!\"", "may be a name or a reason"},
		{approve, `"wave 3 only"`, "may name a wave"},
		{approve, `{"wave": null}`, `"wave" is empty`},
		{cancel, `"release=app"`, "may be a name or a reason"},
		{cancel, `"{\"release\": \"app\"}"`, "JSON inside a string"},
		{cancel, `["app"]`, "one JSON object"},
		{cancel, `7`, "one JSON object"},
		{cancel, `{"release": ""}`, `"release" is empty`},
		{cancel, `{"release": null}`, `"release" is empty`},
		{cancel, `{"release": ["app"]}`, `"release" has the wrong type`},
		{cancel, `{"relase": "app"}`, `takes no "relase"`},
		{cancel, `{"wave": 2}`, `takes no "wave"`},
		{cancel, `{"action": "skip"}`, `takes no "action"`},
		{cancel, `{"release": "` + strings.Repeat("a", 1000) + `"}`, "longer than"},
		{cancel, `{"release": "` + strings.Repeat("a", 600_000) + `"}`, "larger than the limit"},
		{approve, `{"cluster": "eu"}`, `takes no "cluster"`},
		{approve, `{"wave": "2"}`, `"wave" has the wrong type`},
		{api.SignalRemediate, `{"action": "undo"}`, "unknown action"},
	} {
		kind := model.OrdersThat(func(kind model.OrderKind) bool { return kind.Name == c.name })[0]
		_, err := readSignal(kind, json.RawMessage(c.payload), func(word string) bool { return word == "app" })
		if c.refusal == "" {
			require.NoError(t, err, c.payload)
			continue
		}
		require.ErrorContains(t, err, c.refusal, "%.60s", c.payload)
		require.NotRegexp(t, `json:|Go struct|.{300}`, err.Error())
	}
}

// pageAfter returns where the workflow's page at that time will be.
func (s *script) pageAfter(t *testing.T, delay time.Duration) *string {
	var page string
	s.RegisterDelayedCallback(func() {
		answer, err := s.QueryWorkflow(details.Query)
		require.NoError(t, err)
		var metadata sdkpb.WorkflowMetadata
		require.NoError(t, answer.Get(&metadata))
		page = metadata.GetCurrentDetails()
	}, delay)
	return &page
}

// orderAfter sends an Update, and returns where its answer will be.
func (s *script) orderAfter(delay time.Duration, name, payload string) *string {
	var answer string
	done := func(text any, err error) {
		if answer, _ = text.(string); err != nil {
			answer = "refused: " + err.Error()
		}
	}
	s.RegisterDelayedCallback(func() {
		s.UpdateWorkflow(name, delay.String(), &testsuite.TestUpdateCallback{OnAccept: func() {}, OnReject: func(err error) { done(nil, err) }, OnComplete: done}, json.RawMessage(payload))
	}, delay)
	return &answer
}

func TestAStackAnswersEachOrderAndShowsOnlyTheLast(t *testing.T) {
	in := protocol.StackInput{Cluster: protocol.Cluster{Name: "eu"}, Nodes: []protocol.Node{{ID: "n/db"}, {ID: "n/app", Needs: []int{0}}}}
	s := newScript()
	s.signalAfter(time.Minute, "cancle", "")
	misspelt := s.pageAfter(t, 2*time.Minute)
	s.signalAfter(3*time.Minute, api.SignalCancel, `{"cluster": "elsewhere"}`)
	elsewhere := s.pageAfter(t, 4*time.Minute)
	early := s.orderAfter(5*time.Minute, api.SignalRemediate, `{"release": "app", "action": "retry"}`)
	taken := s.orderAfter(6*time.Minute, api.SignalCancel, `{"release": "app", "by": "ada"}`)
	corrected := s.pageAfter(t, 7*time.Minute)
	result, _, err := s.stack(t, in, map[string]fate{"n/db": {time.Hour, api.PhaseDeployed}})
	require.NoError(t, err)
	require.Equal(t, "1 deployed, 1 cancelled", result.Summary)
	require.Regexp(t, `ignored a signal at \d\d:\d\d:\d\d UTC: this workflow takes no "cancle"`, *misspelt)
	require.Contains(t, *elsewhere, `it is for the cluster "elsewhere"`)
	require.Contains(t, *early, "refused: n/app has not started")
	require.Equal(t, "n/app is cancelled by ada", *taken)
	require.NotContains(t, *corrected, "ignored")
	require.Regexp(t, `\[n/db\]\(namespaces/[\w-]+/workflows/release%2F%2Fn%2Fdb/[^/)]+/user-metadata\)`, *corrected)
}

func TestARolloutKeepsAnOrderForAReleaseUntilItsWave(t *testing.T) {
	in := waves("? a b")
	for i := range in.Waves[0].Stacks {
		in.Waves[0].Stacks[i].Nodes = []protocol.Node{{ID: "n/db"}, {ID: "n/app", Needs: []int{0}}, {ID: "n/docs"}}
	}
	s := newScript()
	mistyped := s.orderAfter(time.Minute, api.SignalCancel, `{"release": "bd"}`)
	early := s.orderAfter(2*time.Minute, api.SignalRemediate, `{"release": "db", "action": "rollback"}`)
	s.signalAfter(3*time.Minute, api.SignalCancel, `{"release": "db", "cluster": "a"}`)
	s.signalAfter(4*time.Minute, api.SignalRemediate, `{"release": "docs", "action": "skip"}`)
	s.signalAfter(5*time.Minute, api.SignalApprove, `{"cluster": "a"}`)
	s.signalAfter(time.Hour, api.SignalCancel, "") // The form may still show the last data.
	s.signalAfter(2*time.Hour, "approve-wave-1", "")
	_, clusters := s.rollout(t, in, nil)
	require.Equal(t, []string{"a deployed from 2h0m0s with n/db:cancelled n/docs:skipped", "b deployed from 2h0m0s with n/docs:skipped"}, clusters)
	require.Contains(t, *mistyped, `refused: this run has no release "bd"`)
	require.Contains(t, *early, "refused: n/db has not started")
}

func TestACopyOfARunDoesNothing(t *testing.T) {
	result, started, err := newScript().stack(t, protocol.StackInput{Run: protocol.Run{ID: "original"}, Nodes: []protocol.Node{{ID: "n/db"}}}, nil)
	require.NoError(t, err)
	require.Empty(t, started)
	require.Contains(t, result.Summary, "a copy of the run original")
}

func TestSignalsThatWaitForAWorkerKeepTheirOrder(t *testing.T) {
	for sent, wantPaused := range map[string]bool{"pause resume": false, "pause pause resume": false, "resume resume pause": true} {
		s := newScript()
		s.RegisterDelayedCallback(func() {
			for name := range strings.FieldsSeq(sent) {
				s.SignalWorkflowSkippingWorkflowTask(name, nil)
			}
			s.SignalWorkflow(api.SignalRemediate, nil)
		}, time.Minute)
		again := s.orderAfter(2*time.Minute, api.SignalResume, "{}")
		in := protocol.StackInput{Nodes: []protocol.Node{{ID: "n/db"}, {ID: "n/app", Needs: []int{0}}}}
		_, _, err := s.stack(t, in, map[string]fate{"n/db": {time.Hour, api.PhaseDeployed}})
		require.NoError(t, err)
		require.Equal(t, wantPaused, strings.HasPrefix(*again, "resumed"), sent)
	}
}
