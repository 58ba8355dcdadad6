package batch

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/bundle/clusterstore"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestMain(m *testing.M) { testrelease.Main(m) }

// previewOf previews the release on a worker that keeps its key in the namespace.
func previewOf(t *testing.T, r *testrelease.Release, namespace string, shown protocol.Shown) protocol.ClusterPreview {
	t.Helper()
	run := r.NewRun()
	store, err := clusterstore.Open(run.Proxy.RESTConfig(), namespace, "test")
	require.NoError(t, err)
	identity, err := store.Identity(t.Context())
	require.NoError(t, err)
	owner := func(context.Context, protocol.Run) (record.Owner, error) { return record.Owner{}, nil }
	b := &Batch{Engine: run.Engine, Owner: owner, Now: time.Now, Stumbled: func() {}}
	preview, err := b.Preview(t.Context(), protocol.PreviewInput{Call: run.Call, Shown: shown}, identity)
	require.NoError(t, err)
	require.Len(t, preview.Changes, 1)
	return preview
}

func TestAnApprovalHoldsOnlyForWhatWasShown(t *testing.T) {
	for unshown, since := range map[string]func(*testing.T, *testrelease.Release){
		"":             func(*testing.T, *testrelease.Release) {},
		"other values": func(_ *testing.T, r *testrelease.Release) { r.Set("color=green") },
		"it replaces revision 2": func(_ *testing.T, r *testrelease.Release) {
			wanted := r.Spec.Values
			r.Spec.Values = nil
			r.Deploy()
			r.Spec.Values = wanted
		},
		"it deletes ConfigMap/first": func(t *testing.T, r *testrelease.Release) {
			first := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
				Name:   "first",
				Labels: map[string]string{"app.kubernetes.io/managed-by": "Helm"},
				Annotations: map[string]string{
					"meta.helm.sh/release-name":      r.Spec.Name,
					"meta.helm.sh/release-namespace": r.Spec.Namespace,
				},
			}}
			configMaps := r.Admin.Typed.CoreV1().ConfigMaps(r.Spec.Namespace)
			_, err := configMaps.Create(t.Context(), first, metav1.CreateOptions{})
			require.NoError(t, err)
		},
	} {
		t.Run("unshown: "+unshown, func(t *testing.T) {
			// The upgrade drops a ConfigMap that is missing when the approver looks.
			r := testrelease.New(t)
			r.Set("extra=first")
			r.Deploy()
			configMaps := r.Admin.Typed.CoreV1().ConfigMaps(r.Spec.Namespace)
			require.NoError(t, configMaps.Delete(t.Context(), "first", metav1.DeleteOptions{}))
			r.Set("extra=null,color=blue")
			shown := previewOf(t, r, "default", protocol.Shown{Listed: 10})

			since(t, r)
			now := previewOf(t, r, "default", protocol.Shown{Listed: 10, Marks: shown.Marks, Stale: true})
			require.Equal(t, unshown, now.Changes[0].Unshown)
			if unshown == "" {
				require.Equal(t, shown.Marks, now.Marks)
			} else {
				require.NotSubset(t, shown.Marks, now.Marks)
			}
		})
	}
}

func TestAnApprovalCoversEachDeletionThoughItNamesFew(t *testing.T) {
	for _, destructive := range []bool{false, true} {
		plan := protocol.Finding{Answer: protocol.AnswerUpgrade}
		for _, namespace := range []string{"shop", "bank"} {
			for _, name := range "abcdefg" {
				_, shown := changeOf(plan)
				plan.Objects = append(plan.Objects, protocol.ObjectChange{
					Kind: "Disk", Namespace: namespace, Name: string(name),
					Change: protocol.ChangeDelete, Destructive: destructive,
				})
				_, facts := changeOf(plan)
				require.NotSubset(t, shown, facts)
			}
		}
	}
}

func TestAnApprovalsHashesConfirmNoGuessWithoutTheWorkersKey(t *testing.T) {
	r := testrelease.New(t)
	ours := previewOf(t, r, "default", protocol.Shown{Listed: 10})
	theirs := previewOf(t, r, r.Spec.Namespace, protocol.Shown{Listed: 10})
	require.NotEmpty(t, ours.Marks)
	for _, mark := range ours.Marks {
		require.NotContains(t, theirs.Marks, mark)
	}
}

func TestAPreviewMasksTheErrorThatItShows(t *testing.T) {
	r := testrelease.New(t)
	const template = `{{ fail (print "cannot use " .Values.password) }}`
	r.SetChart(&pack.File{Name: "templates/all.yaml", Data: []byte(template)})
	r.Set("password=correct-horse-battery")
	change := previewOf(t, r, "default", protocol.Shown{Listed: 10}).Changes[0]
	require.Equal(t, protocol.ActionUnknown, change.Action)
	require.Contains(t, change.Note, "cannot use "+redact.Mask)
}
