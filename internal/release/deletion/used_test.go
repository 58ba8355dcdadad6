package deletion

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/kube"
)

func TestATemplateUsesWhatItNamesAsThatKind(t *testing.T) {
	for pod, want := range map[string]string{
		`volumes: [{name: a, secret: {secretName: db}}]`:                           "Secret",
		`volumes: [{name: a, projected: {sources: [{secret: {name: db}}]}}]`:       "Secret",
		`imagePullSecrets: [{name: db}]`:                                           "Secret",
		`containers: [{env: [{valueFrom: {secretKeyRef: {name: db}}}]}]`:           "Secret",
		`initContainers: [{envFrom: [{configMapRef: {name: db}}]}]`:                "ConfigMap",
		`volumes: [{name: a, persistentVolumeClaim: {claimName: db}}]`:             "PersistentVolumeClaim",
		`volumes: [{name: db, secret: {secretName: a}}], containers: [{name: db}]`: "",
	} {
		parsed, err := kube.Parse(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: a},
  spec: {jobTemplate: {spec: {template: {spec: {` + pod + `}}}}}}`)
		require.NoError(t, err)
		for _, kind := range mountable {
			uses := templateUses(kube.Object{Unstructured: parsed[0]}, kube.Key{GroupKind: kind, Name: "db"})
			require.Equal(t, kind.Kind == want, uses, "%s in %s", kind, pod)
		}
	}
}
