package diff

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
)

func TestAnObjectWithFluxsMarkMayDrift(t *testing.T) {
	const mark = `{helm.toolkit.fluxcd.io/driftDetection: disabled}`
	for name, c := range map[string]struct {
		manifest, live  string
		missing, drifts bool
	}{
		"without the mark a change is drift":         {drifts: true},
		"without the mark a deletion is drift":       {missing: true, drifts: true},
		"an annotation in the manifest":              {manifest: "annotations: " + mark},
		"a label in the manifest":                    {manifest: "labels: " + mark},
		"an annotation that only the cluster has":    {live: "annotations: " + mark},
		"a label that only the cluster has":          {live: "labels: " + mark},
		"a marked object that is deleted stays so":   {manifest: "labels: " + mark, missing: true},
		"the value's case does not matter":           {manifest: "labels: {helm.toolkit.fluxcd.io/driftDetection: Disabled}"},
		"another value leaves the object under view": {manifest: "labels: {helm.toolkit.fluxcd.io/driftDetection: enabled}", drifts: true},
	} {
		t.Run(name, func(t *testing.T) {
			configMap := func(metadata, value string) string {
				return "apiVersion: v1\nkind: ConfigMap\ndata: {a: " + value + "}\nmetadata:\n  name: a\n  namespace: shop\n  " + metadata
			}
			manifest, live := object(t, configMap(c.manifest, "wanted")), object(t, configMap(c.live, "changed"))
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				answer := live
				if r.Method != http.MethodGet {
					answer = manifest
				}
				_ = json.NewEncoder(w).Encode(answer)
			}))
			defer server.Close()
			cluster, err := kube.New(&rest.Config{Host: server.URL}, nil)
			require.NoError(t, err)
			o := kube.Object{Unstructured: manifest}
			if !c.missing {
				o.Resource = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
			}
			drifts, err := Drifts(t.Context(), apply.Writer{Cluster: cluster}, apply.Release{Name: "a", Namespace: "shop"}, []kube.Object{o}, nil, nil)
			require.NoError(t, err)
			require.Equal(t, c.drifts, len(drifts) > 0)
		})
	}
}
