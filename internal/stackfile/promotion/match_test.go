package promotion

import (
	"cmp"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// estate is a stack whose staging runs each of its present releases.
type estate struct {
	releases, staging, production string
	// included has the releases of a file that only that environment reads.
	included map[string]string
	// versions are what staging runs, by ID. The default is 1.0.0.
	versions map[string]string
	options  stackfile.Options
}

func (e estate) load(t *testing.T, environment string) *stackfile.Resolved {
	t.Helper()
	const defaults = "defaults: {chart: oci://example.com/db, version: 1.x}\n"
	for name, text := range map[string]string{
		environment + ".yaml": defaults + "releases: [" + e.included[environment] + "]",
		"helmflow.yaml": defaults + `apiVersion: helmflow/v1
name: shop
vars: {}
include: [$(helmflow.environment).yaml]
releases: [` + e.releases + `]
environments:
  staging: {clusters: [{name: eu}], releases: {` + e.staging + `}}
  production: {clusters: [{name: us}], releases: {` + e.production + `}}`,
	} {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	e.options.Environment, e.options.MaySelectNone, e.options.Offline = environment, true, true
	resolved, err := stackfile.Load(t.Context(), e.options)
	require.NoError(t, err)
	return resolved
}

// promote returns production's stack with what it has been given.
func (e estate) promote(t *testing.T) (*Promotion, stackfile.Cluster) {
	t.Helper()
	t.Chdir(t.TempDir())
	from, to := e.load(t, "staging"), e.load(t, "production")
	var findings []protocol.Finding
	for _, release := range from.Clusters[0].Stack.Releases {
		finding := protocol.Finding{Name: release.Name, Namespace: release.Namespace, Stack: "shop"}
		if cmp.Or(release.State, api.StatePresent) == api.StatePresent {
			version := cmp.Or(e.versions[release.ID()], "1.0.0")
			made := protocol.Made{Content: version, Version: version, Archive: "sha256:" + version}
			finding.Listing = &protocol.Listing{Status: "deployed", Environment: "staging", Made: made}
		}
		if release.State != api.StateIgnored {
			findings = append(findings, finding)
		}
	}
	p, err := Survey(from, [][]protocol.Finding{findings}, nil)
	require.NoError(t, err)
	p.Apply(to)
	return p, to.Clusters[0]
}

const twoOfOneName = `{name: db, namespace: a-$(helmflow.environment)},
  {name: db, namespace: b-$(helmflow.environment)}`

func TestEachReleaseGetsTheChartOfItsCounterpart(t *testing.T) {
	versions := map[string]string{"a-staging/db": "1.1.0", "b-staging/db": "1.2.0", "default/db-staging": "1.3.0"}
	const named = `{name: db, namespace: a-$(helmflow.environment)}`
	for name, test := range map[string]struct {
		estate
		want []string
	}{
		"one name twice":       {estate{releases: twoOfOneName}, []string{"1.1.0", "1.2.0"}},
		"a name of each's own": {estate{releases: `{name: db-$(helmflow.environment)}`}, []string{"1.3.0"}},
		"a file of each's own": {
			estate{included: map[string]string{"staging": `{name: web}, ` + named, "production": named}},
			[]string{"1.1.0"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			test.versions = versions
			p, to := test.promote(t)
			require.Empty(t, p.Differences())
			var got []string
			for _, release := range to.Stack.Releases {
				got = append(got, release.Chart.Version)
			}
			require.Equal(t, test.want, got)
		})
	}
}

func TestAReleaseWithNoProvedCounterpartIsADifference(t *testing.T) {
	const exact = `{name: db, version: 1.0.0}`
	for want, e := range map[string]estate{
		"default/db has state: ignored in staging": {releases: exact, staging: `db: {state: ignored}`},
		"default/db is not selected in staging": {
			releases: exact, production: `db: {labels: {tier: data}}`,
			options: stackfile.Options{Selectors: []string{"tier=data"}},
		},
		"default/db has a range of versions": {releases: `{name: db}`, staging: `db: {state: absent}`},
		"a-production/db could be any of several": {
			included: map[string]string{"staging": twoOfOneName, "production": twoOfOneName},
			versions: map[string]string{"b-staging/db": "1.2.0"},
		},
	} {
		p, _ := e.promote(t)
		require.Contains(t, p.Differences(), want)
	}
}

func TestAReleaseThatBothEnvironmentsIgnoreIsNoDifference(t *testing.T) {
	p, _ := estate{releases: `{name: db, state: ignored}`}.promote(t)
	require.Empty(t, p.Differences())
}

func TestAnUninstallIsStagedOnlyIfItsEntryIsAbsentInStaging(t *testing.T) {
	for staging, unstaged := range map[string]int{"present": 1, "ignored": 1, "absent": 0} {
		p, to := estate{
			releases: `{name: db, namespace: a}, {name: db, namespace: b}`,
			staging:  `a/db: {state: ` + staging + `}`, production: `a/db: {state: absent}`,
		}.promote(t)
		require.Len(t, p.UnstagedUninstalls(to), unstaged, staging)
	}
}

func TestAReleaseIsGoneOnceItsUninstallIsFinal(t *testing.T) {
	for name, test := range map[string]struct {
		listed protocol.Finding
		gone   bool
	}{
		"uninstalled":           {protocol.Finding{}, true},
		"by a run that is open": {protocol.Finding{Reason: "open"}, false},
		"the stack's":           {protocol.Finding{Stack: "shop", Listing: &protocol.Listing{}}, false},
		"Helm's":                {protocol.Finding{Listing: &protocol.Listing{}}, false},
		"another stack's":       {protocol.Finding{Stack: "blog", Listing: &protocol.Listing{}}, true},
		"another environment's": {protocol.Finding{Stack: "shop", Listing: &protocol.Listing{Environment: "qa"}}, true},
	} {
		p, _ := estate{releases: `{name: db}`}.promote(t)
		p.RequireGone("eu", test.listed, "is to go")
		require.Equal(t, test.gone, p.Differences() == "", name)
	}
}

func TestWhatIsNotComparedIsNamed(t *testing.T) {
	p, _ := estate{staging: `pager: {state: absent}`, releases: `{name: pager, version: 1.0.0}, {name: db, valuesFrom: [
    {env: IMAGE, targetPath: image}, {env: HOST, targetPath: host, sensitive: false}, {secret: login},
    {configMap: sizes}, {file: key.txt, targetPath: key, sensitive: true, optional: true}]}`}.promote(t)
	require.Empty(t, p.Differences())
	require.Equal(t, []string{"not compared with what staging runs: " +
		"$IMAGE, ConfigMap sizes, Secret login, key.txt, the chart or manifests of default/pager"}, p.Warnings())
}
