package control

import (
	"testing"

	"github.com/stretchr/testify/require"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/converter"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func following(t *testing.T, releases ...string) *follower {
	t.Helper()
	in, err := stackOf(releases...).input(api.OperationDeploy)
	require.NoError(t, err)
	f := newFollower(&Run{})
	f.told = model.FollowStack(&model.Stack{StackInput: in})
	return f
}

func (f *follower) tell(name string, phase api.Phase) {
	f.told.Fold("", protocol.Journal{Releases: []api.ReleaseStatus{{Namespace: "n", Name: name, Phase: phase}}})
}

func TestAWaitingReleaseNamesAFewOfTheNeedsThatAreStillOpen(t *testing.T) {
	f := following(t, "a", "b", "c", "d", "e", "last a b c d e")
	require.Equal(t, "waiting for n/a, n/b, n/c and 2 more", f.current().Releases[5].Message)
	for _, name := range []string{"a", "b", "c", "d"} {
		f.tell(name, api.PhaseDeployed)
	}
	require.Equal(t, "waiting for n/e", f.current().Releases[5].Message)
}

func TestALateHeartbeatDoesNotReopenARelease(t *testing.T) {
	f := following(t, "a", "b", "c")
	f.tell("a", api.PhaseFailed)
	f.tell("b", api.PhasePaused)
	require.Equal(t, api.PhasePaused, f.current().Phase)
	for _, id := range []string{"n/a", "n/b", "n/c"} {
		f.setLive(model.Place{"", id}, protocol.Progress{Step: protocol.Apply.Name})
	}
	status := f.current()
	require.Equal(t, []api.Phase{api.PhaseProgressing, api.PhaseFailed, api.PhasePaused, api.PhaseProgressing},
		[]api.Phase{status.Phase, status.Releases[0].Phase, status.Releases[1].Phase, status.Releases[2].Phase})
}

func TestATerminatedRunInterruptsOnlyWhatHadNotEnded(t *testing.T) {
	f := following(t, "a", "b a")
	f.tell("a", api.PhaseDeployed)
	f.finish(&historypb.HistoryEvent{Attributes: &historypb.HistoryEvent_WorkflowExecutionTerminatedEventAttributes{
		WorkflowExecutionTerminatedEventAttributes: &historypb.WorkflowExecutionTerminatedEventAttributes{Reason: "its command has gone"},
	}})
	status := f.current()
	require.True(t, f.run.Terminated())
	require.Equal(t, []api.Phase{api.PhaseInterrupted, api.PhaseDeployed, api.PhaseInterrupted}, []api.Phase{status.Phase, status.Releases[0].Phase, status.Releases[1].Phase})
	require.Contains(t, status.Releases[1].Message, "its command has gone")
}

func TestAFollowerReportsAnInputThatItCannotRead(t *testing.T) {
	input, err := converter.GetDefaultDataConverter().ToPayloads(map[string]string{"packed": "AAAA"})
	require.NoError(t, err)
	started := &historypb.WorkflowExecutionStartedEventAttributes{Input: input}
	attributes := &historypb.HistoryEvent_WorkflowExecutionStartedEventAttributes{WorkflowExecutionStartedEventAttributes: started}
	_, err = newFollower(&Run{}).begin(&historypb.HistoryEvent{Attributes: attributes})
	require.ErrorContains(t, err, "the workflow's input is damaged")
}
