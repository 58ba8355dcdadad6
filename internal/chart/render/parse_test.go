package render

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func TestCRDsAreThoseOfEnabledSubcharts(t *testing.T) {
	request := requestFor(testrepo.Pack(t, map[string]string{
		"Chart.yaml":  "{apiVersion: v2, name: shop, version: 1.0.0, dependencies: [{name: db, version: 1.0.0, condition: db.enabled}]}",
		"values.yaml": "db: {enabled: false}", "crds/README.md": "not a manifest",
		"charts/db/Chart.yaml": "{apiVersion: v2, name: db, version: 1.0.0}", "charts/db/crds/db.yaml": "kind: db",
	}).Archive)
	summary, err := shared.Describe(t.Context(), request.Archive)
	require.NoError(t, err)
	require.True(t, summary.HasCRDs)
	files, err := shared.CRDs(t.Context(), request)
	require.NoError(t, err)
	require.Empty(t, files)
	request.Values = set("db.enabled=true")
	files, err = shared.CRDs(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, []pack.File{{Name: "shop/charts/db/crds/db.yaml", Data: []byte("kind: db")}}, files)
}

// swelling is a small text that names one long string some thousand times.
func swelling(times int) string {
	return "x: &long " + strings.Repeat("a", 100_000) + "\ny: [" + strings.Repeat("*long,", times) + "]\n"
}

func withFile(t *testing.T, name, content string) []byte {
	t.Helper()
	archive, err := pack.Pack("app", []*pack.File{{Name: "Chart.yaml", Data: []byte("{apiVersion: v2, name: app, version: 1.0.0}")}, {Name: name, Data: []byte(content)}})
	require.NoError(t, err)
	return archive
}

func TestYAMLThatSwellsIsRefusedByNameWhereverItLies(t *testing.T) {
	const object = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, annotations: {%s}}\n"
	for _, name := range []string{"values.yaml", "Chart.lock", "requirements.yaml", "charts/db/Chart.yaml", "charts/db/values.yaml"} {
		_, err := shared.Describe(t.Context(), withFile(t, name, swelling(30_000)))
		require.ErrorContains(t, err, `"`+name+`": line 2: with its aliases expanded`)
		require.Equal(t, fault.ClassPermanent, fault.Classify(err).Class)
	}
	_, err := shared.CRDs(t.Context(), requestFor(withFile(t, "crds/a.yaml", "a: b\n---\n"+swelling(30_000))))
	require.ErrorContains(t, err, "app/crds/a.yaml: line 4: with its aliases expanded")
	for annotations, want := range map[string]string{"": "the rendered manifest", "helm.sh/hook: pre-install": "app/templates/a.yaml, as it is rendered"} {
		template := strings.Replace(object, "%s", annotations, 1) + swelling(400)
		_ = refused(t, shared, requestFor(withFile(t, "templates/a.yaml", template)), fault.ClassPermanent, want)
	}
	_, err = shared.Describe(t.Context(), withFile(t, "values.yaml", swelling(10)))
	require.NoError(t, err, "ordinary aliases")
}

func TestAnIndexThatSwellsIsRefused(t *testing.T) {
	index := "apiVersion: v1\nx: &long " + strings.Repeat("a", 100_000) + "\nentries: {app: [{urls: [" + strings.Repeat("*long,", 900) + "]}]}"
	_, err := shared.Index(t.Context(), [][]byte{[]byte(index[:50]), []byte(index[50:])})
	require.ErrorContains(t, err, "more than the limit of 64 MiB")
	listed, err := shared.Index(t.Context(), [][]byte{[]byte("apiVersion: v1\nentries: {app: [{ver"), []byte("sion: 1.0.0}]}")})
	require.NoError(t, err)
	require.Equal(t, pack.Index{"app": {{Version: "1.0.0"}}}, listed)
}

func TestAChartThatPassesAChildsLimitWhileItIsReadFailsAlone(t *testing.T) {
	pool := newPool(t)
	pool.limits = limits{time.Minute, 64 << 20}
	_, err := pool.Describe(t.Context(), withFile(t, "values.yaml", "a: ["+strings.Repeat("{a},", 400_000)+"]"))
	require.ErrorContains(t, err, "reading it passed its limit of 64 MiB")
	pool.limits = defaultLimits
	onlyChild(t, pool)
}
