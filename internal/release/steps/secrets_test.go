package steps_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/steps"
	"github.com/helmflow/helmflow/internal/testing/testrelease"
)

func TestAnyWorkerMasksThePasswordsAmongASubchartsDefaults(t *testing.T) {
	t.Parallel()
	for _, dependencies := range []string{"", ", dependencies: [{name: db, version: 1.0.0}]"} {
		for _, helm := range []api.HelmVersion{api.Helm3, api.Helm4} {
			r := testrelease.New(t)
			file := func(name, text string) *pack.File { return &pack.File{Name: name, Data: []byte(text)} }
			archive, err := pack.Pack("app", []*pack.File{
				file("Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0"+dependencies+"}"),
				file("charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}"),
				file("charts/db/values.yaml", "{password: battery-staple, engine: postgresql}"),
				file("charts/db/templates/map.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: db}}"),
				file("charts/db/charts/cache/Chart.yaml", "{apiVersion: v2, name: cache, version: 1.0.0}"),
				file("charts/db/charts/cache/values.yaml", "{token: correct-horse}"),
			})
			require.NoError(t, err)
			r.Spec.Chart, r.Spec.HelmVersion = api.Chart{Archive: archive}, helm
			if helm == api.Helm4 {
				remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive) }))
				t.Cleanup(remote.Close)
				r.Spec.Chart = api.Chart{Ref: remote.URL + "/app-1.0.0.tgz"}
			}
			r.Deploy()
			require.NoError(t, r.NewRun().Attempt(func(ctx context.Context, a *steps.Attempt) error {
				err := a.View().Secrets.Run.Learn(ctx)
				masked := a.View().Mask(redact.Quote("postgresql battery-staple correct-horse"))
				require.Equal(t, "postgresql [redacted] [redacted]", masked, "Helm %v%s", helm, dependencies)
				return err
			}))
		}
	}
}
