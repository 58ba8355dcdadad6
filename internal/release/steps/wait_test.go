package steps_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestAFailureNamesAnOldPodOnlyAsSuchAndIfNoNewOneHasTrouble(t *testing.T) {
	t.Parallel()
	const unready, crashes = "running, not ready", "from an earlier revision, pod app-0: container app: exited"
	for kind, c := range map[string]struct{ fields, want string }{
		"Deployment":  {"", unready},
		"DaemonSet":   {"updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}},", unready},
		"StatefulSet": {"updateStrategy: {type: OnDelete},", crashes},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := testrelease.New(t)
			r.SetChart(&pack.File{Name: "templates/all.yaml", Data: []byte(`{apiVersion: apps/v1, kind: ` + kind + `, metadata: {name: app},
  spec: {` + c.fields + ` selector: {matchLabels: {app: app}}, template: {spec: {containers: [{name: app, image: app}]},
    metadata: {labels: {app: app}, annotations: {sim.helmflow.io/outcome: "{{ .Values.outcome }}"}}}}}`)})
			for _, revision := range [][2]string{{"crash-loop", "exited"}, {"hold", c.want}} {
				r.Set("outcome=" + revision[0])
				run := r.NewRun()
				run.StopBefore(testrelease.Wait)
				require.NoError(t, run.Try(testrelease.RecordStatus))
				require.NoError(t, run.Attempt(func(ctx context.Context, a *steps.Attempt) error {
					stub := kube.Stub("apps/v1", kind, r.Spec.Namespace, "app")
					objects, err := r.Admin.Resolve(ctx, []*unstructured.Unstructured{stub}, r.Spec.Namespace)
					require.NoError(t, err)
					require.EventuallyWithT(t, func(t *assert.CollectT) {
						live, err := r.Admin.Get(ctx, objects[0])
						require.NoError(t, err)
						require.Contains(t, a.View().Pods.Explain(ctx, live, true).String(), revision[1])
					}, 30*time.Second, 100*time.Millisecond)
					return nil
				}))
			}
		})
	}
}
