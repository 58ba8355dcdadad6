package control

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// stackOf reads releases such as "b a", which needs a, and "-c", which is absent.
func stackOf(lines ...string) *Stack {
	s := &Stack{}
	for _, line := range lines {
		names := strings.Fields(line)
		name, absent := strings.CutPrefix(names[0], "-")
		release := api.Release{Name: name, Namespace: "n"}
		if absent {
			release.State = api.StateAbsent
		}
		for _, need := range names[1:] {
			release.Needs = append(release.Needs, "n/"+need)
		}
		s.Releases = append(s.Releases, release)
	}
	return s
}

func TestWhatGoesAwayGoesDependentsFirstAndOrphansLast(t *testing.T) {
	withOrphan := stackOf("a", "b a", "c", "-d")
	withOrphan.Orphans = map[string]bool{"n/d": true}
	for i, c := range []struct {
		stack     *Stack
		operation api.Operation
		want      [][]int
	}{
		{stackOf("a", "b a a", "c b a"), api.OperationDeploy, [][]int{nil, {0}, {0, 1}}},
		{stackOf("a", "b a", "c b"), api.OperationUninstall, [][]int{{1}, {2}, nil}},
		{stackOf("a", "b a"), api.OperationRollback, [][]int{{1}, nil}},
		{stackOf("-a", "-b a c", "c"), api.OperationDeploy, [][]int{{1}, {2}, nil}},
		{stackOf("new", "-old new", "-older old", "next older"), api.OperationDeploy, [][]int{nil, {0, 2}, {0}, {0, 1, 2}}},
		{stackOf("-a", "b a", "-c a b"), api.OperationDeploy, [][]int{nil, {0}, {1}}},
		{withOrphan, api.OperationDeploy, [][]int{nil, {0}, nil, {1, 2}}},
	} {
		got, err := c.stack.order(c.operation)
		require.NoError(t, err)
		require.Equal(t, c.want, got, i)
	}
}

func TestEveryFaultOfAStackIsNamedAtOnce(t *testing.T) {
	_, err := Needs(stackOf("a b", "b a", "c missing", "d", "d").Releases)
	for _, want := range []string{"n/a -> n/b -> n/a", `n/c needs "n/missing"`, "n/d is listed twice"} {
		require.ErrorContains(t, err, want)
	}
}

func TestARequestNeedsRisingWavesOfDistinctClusters(t *testing.T) {
	wave := func(number int, cluster string) Wave {
		return Wave{Number: number, Stacks: []*Stack{{Target: protocol.Cluster{Name: cluster}}}}
	}
	require.NoError(t, Request{Waves: []Wave{wave(1, "a"), wave(5, "b")}}.check())
	for want, waves := range map[string][]Wave{
		"no cluster": nil, "needs a cluster": {{Number: 1}}, "higher number": {wave(2, "a"), wave(2, "b")}, "listed twice": {wave(1, "a"), wave(2, "a")},
	} {
		require.ErrorContains(t, Request{Waves: waves}.check(), want)
	}
}

func TestRunsAreTheSameWhoeverAsksAndWhereverTheyAreServed(t *testing.T) {
	hash := func(stack protocol.StackInput, unreachable map[string]string) string {
		hash, _, err := fingerprint(protocol.RolloutInput{Waves: []protocol.Wave{{Stacks: []protocol.StackInput{stack}, Unreachable: unreachable}}})
		require.NoError(t, err)
		return hash
	}
	plain := hash(protocol.StackInput{}, nil)
	require.Equal(t, plain, hash(protocol.StackInput{Cluster: protocol.Cluster{Queue: "q"}, Asked: api.Signal{By: "ada", Reason: "why"}}, map[string]string{"a": "down"}))
	for _, other := range []protocol.StackInput{{Bundle: "b"}, {Redeploy: true}, {Asked: api.Signal{Action: api.ActionRetry}}, {Cluster: protocol.Cluster{ID: "c"}}} {
		require.NotEqual(t, plain, hash(other, nil), "%+v", other)
	}
}
