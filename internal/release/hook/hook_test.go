package hook

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/record"
)

func head(uid types.UID, round int) record.Head {
	return record.Head{Meta: metav1.ObjectMeta{UID: uid}, Mark: &record.Mark{Round: round}}
}

func bodyWith(hooks ...release.Hook) *record.Body { return &record.Body{Hooks: hooks} }

func TestHooksRunByWeightThenByNameAndThenAsRendered(t *testing.T) {
	pre, post := []release.HookEvent{release.HookPreUpgrade}, []release.HookEvent{release.HookPostUpgrade}
	var indexes []int
	for _, h := range Of(head("uid", 0), bodyWith(
		release.Hook{Name: "b", Events: pre}, release.Hook{Name: "a", Weight: 10, Events: pre}, release.Hook{Name: "a", Events: post},
		release.Hook{Name: "z", Weight: -1, Events: pre}, release.Hook{Name: "a", Events: pre}, release.Hook{Name: "a", Events: pre},
	), release.HookPreUpgrade) {
		indexes = append(indexes, h.Index)
	}
	require.Equal(t, []int{3, 4, 5, 0, 1}, indexes)
}

func TestAGeneratedNameIsFoundAgainAndNeverUsedTwice(t *testing.T) {
	h := release.Hook{
		Kind: "Job", Events: []release.HookEvent{release.HookPreUpgrade, release.HookTest},
		Manifest: "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: " + strings.Repeat("x", 70) + "}",
	}
	title := func(head record.Head, event release.HookEvent, position int) string {
		return Of(head, bodyWith(h, h), event)[position].Title()
	}
	first := title(head("uid", 0), release.HookTest, 0)
	require.Equal(t, first, title(head("uid", 0), release.HookTest, 0))
	require.Len(t, strings.TrimPrefix(first, "Job/"), 63, "a Job's name becomes a label")
	require.NotContains(t, []string{
		title(head("other", 0), release.HookTest, 0), title(head("uid", 1), release.HookTest, 0),
		title(head("uid", 0), release.HookPreUpgrade, 0), title(head("uid", 0), release.HookTest, 1),
	}, first)
}

func TestAHookNeedsCleaningUpForItsPolicyOrItsTTL(t *testing.T) {
	const job = "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}\n"
	needs := func(manifest string, policies ...release.HookDeletePolicy) bool {
		return Hook{Hook: release.Hook{Manifest: manifest, DeletePolicies: policies}}.NeedsCleanUp()
	}
	require.False(t, needs(job))
	require.False(t, needs(job, release.HookBeforeHookCreation, release.HookFailed))
	require.True(t, needs(job, release.HookSucceeded))
	require.True(t, needs(job+"spec: {ttlSecondsAfterFinished: 0}"))
}

func TestWhatIsInAHooksWayIsDescribedToTheDeletionRule(t *testing.T) {
	const (
		job      = "apiVersion: batch/v1, kind: Job, metadata: {name: a, annotations: {helm.sh/hook: pre-upgrade}}"
		complete = job + ", status: {conditions: [{type: Complete, status: 'True'}]}"
		failed   = job + ", status: {conditions: [{type: Failed, status: 'True'}]}"
		claim    = "apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}"
	)
	for _, c := range []struct {
		live   string
		policy release.HookDeletePolicy
		want   deletion.Hook
	}{
		{complete, "", deletion.Hook{Asks: true, Done: true, Disposable: true}},
		{complete, release.HookSucceeded, deletion.Hook{Asks: true, Done: true, Disposable: true}},
		{complete, release.HookFailed, deletion.Hook{Done: true, Disposable: true}},
		{failed, release.HookSucceeded, deletion.Hook{Disposable: true}},
		{failed, release.HookFailed, deletion.Hook{Asks: true, Disposable: true}},
		{"apiVersion: v1, kind: ConfigMap, metadata: {name: foreign}", release.HookSucceeded, deletion.Hook{Disposable: true}},
		{"apiVersion: v1, kind: Secret, metadata: {name: a}", "", deletion.Hook{Asks: true}},
		{"apiVersion: example.com/v1, kind: Database, metadata: {name: a}", "", deletion.Hook{Asks: true}},
		{claim + ", status: {phase: Pending}", "", deletion.Hook{Asks: true, Disposable: true}},
		{claim + ", spec: {volumeName: v}, status: {phase: Pending}", "", deletion.Hook{Asks: true}},
	} {
		parsed, err := kube.Parse("---\n{" + c.live + "}")
		require.NoError(t, err)
		h := Hook{Event: release.HookPreUpgrade}
		if c.policy != "" {
			h.DeletePolicies = []release.HookDeletePolicy{c.policy}
		}
		require.Equal(t, c.want, h.inTheWay(kube.Object{Unstructured: parsed[0]}, parsed[0]).Hook, "%s with %q", c.live, c.policy)
	}
}

func TestAHookThatHasSucceededIsNotEvenLookedFor(t *testing.T) {
	past := record.HookRun{Phase: release.HookPhaseSucceeded, UIDs: []string{"uid"}}
	run, err := Runner{}.Run(t.Context(), Hook{}, past, nil)
	require.NoError(t, err)
	require.Equal(t, past, run)
}
