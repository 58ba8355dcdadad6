package apply_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestMain(m *testing.M) { testrelease.Main(m) }

// diskCRD defines a Disk, which may grow and never shrinks.
const diskCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: disks.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Disk, plural: disks}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                color: {type: string}
                size: {type: integer, x-kubernetes-validations: [{rule: self >= oldSelf}]}
`

const disk = `
apiVersion: example.com/v1
kind: Disk
metadata: {name: data}
spec: {size: 2, color: {{ .Values.color }}}
`

func TestAnUpgradeUndoesAHandEditUnlessThatIsRefused(t *testing.T) {
	r := testrelease.New(t)
	r.SetChart(
		&pack.File{Name: "crds/disk.yaml", Data: []byte(diskCRD)},
		&pack.File{Name: "templates/disk.yaml", Data: []byte(disk)},
	)
	r.Set("color=red")
	r.Deploy()
	resource := schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "disks"}
	disks := dynamic.NewForConfigOrDie(r.Config).Resource(resource).Namespace(r.Spec.Namespace)
	for _, c := range []struct {
		edit, values string
		want         map[string]any
	}{
		{`{"spec":{"color":"pink"}}`, "unused=1", map[string]any{"color": "red", "size": int64(2)}},
		{`{"spec":{"size":3}}`, "color=blue", map[string]any{"color": "blue", "size": int64(3)}},
	} {
		byHand := metav1.PatchOptions{FieldManager: "kubectl-edit"}
		_, err := disks.Patch(t.Context(), "data", types.MergePatchType, []byte(c.edit), byHand)
		require.NoError(t, err)
		r.Set(c.values)
		r.Deploy()
		live, err := disks.Get(t.Context(), "data", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, c.want, live.Object["spec"], c.edit)
	}
}
