package importer

import (
	"fmt"
	"testing"
)

const setsLevel = `patches: [{target: {kind: HelmRelease}, patch: '[{"op": "add", "path": "/spec/values", "value": {"level": "patched"}}]'}]`

func TestKustomizationsAreFollowedAsFluxDoes(t *testing.T) {
	runRepositoryCases(t, map[string]repositoryCase{
		"targetNamespace places a HelmRelease, and is not part of its name": {
			files: tree{"cluster/ks.yaml": ks("app", inShop), "app/deep/er/hr.yaml": hr("api")}, releases: "shop/api",
		},
		"targetNamespace and namePrefix replace those of the directory": {
			files: tree{"cluster/ks.yaml": ks("app", inShop, "namePrefix: new-"), "app/hr.yaml": hr("api"), "app/unlisted.yaml": hr("other"),
				"app/kustomization.yaml": "namespace: old\nnamePrefix: old-\nresources: [hr.yaml]"},
			releases: "shop/new-api",
		},
		"a parent gives its children their namespace and their patches": {
			files: tree{"app/hr.yaml": hr("api"), "apps/ks.yaml": ks("app"),
				"cluster/ks.yaml": ks("apps", "patches:", "- target: {kind: Kustomization}", "  patch: |", "    kind: Kustomization", "    metadata: {name: _}", "    spec:", "      "+inShop, "      "+setsLevel)},
			releases: "shop/api", values: tree{"api": "level: patched"},
		},
		"a loss from a patch is named once, where the patch has it": {
			files: tree{"app/hr.yaml": hr("api") + hr("web"), "cluster/ks.yaml": ks("app", inShop, "patches:", "- target: {kind: HelmRelease}", "  patch: |",
				"    kind: HelmRelease", "    metadata: {name: _}", "    spec:", "      serviceAccountName: tenant")},
			losses: []string{"cluster/ks.yaml:14: spec.serviceAccountName: "},
		},
		"a loss names its line although the object was renamed": {
			files:  tree{"cluster/ks.yaml": ks("app", inShop, "nameSuffix: -eu"), "app/hr.yaml": hr("api") + hr("web", "serviceAccountName: tenant")},
			losses: []string{"app/hr.yaml:14: spec.serviceAccountName: "},
		},
		"components are relative to the path, and may be missing": {
			files: tree{"cluster/ks.yaml": ks("app", inShop, "components: [../extra, ../gone]", "ignoreMissingComponents: true"), "app/hr.yaml": hr("api"),
				"extra/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n" + setsLevel},
			values: tree{"api": "level: patched"},
		},
		"patches of the older API": {
			files: tree{"app/hr.yaml": hr("api"),
				"cluster/ks.yaml": ks("app", inShop, "patchesJson6902: [{target: {kind: HelmRelease}, patch: [{op: add, path: /spec/values, value: {a: 1}}]}]")},
			values: tree{"api": "a: 1"},
		},
		"a directory that is also named counts only as Flux builds it": {
			files:   tree{"cluster/ks.yaml": ks("apps", "patches: [{target: {kind: Kustomization}, patch: '- {op: add, path: /spec/targetNamespace, value: shop}'}]"), "apps/ks.yaml": ks("app"), "app/hr.yaml": hr("api")},
			options: Options{Paths: []string{"."}}, releases: "shop/api",
		},
		"Flux's own Kustomization applies itself, and Flux is left out": {
			files: tree{"cluster/app.yaml": ks("app", inShop), "app/hr.yaml": hr("api"), "cluster/flux-system/gotk-sync.yaml": ks("flux-system", "path: ./cluster"),
				"cluster/flux-system/gotk-components.yaml": plainObject("Namespace", "name: flux-system, labels: {app.kubernetes.io/part-of: flux, app.kubernetes.io/instance: flux-system}", ""),
				"cluster/flux-system/kustomization.yaml":   "resources: [gotk-components.yaml, gotk-sync.yaml]"},
			releases: "shop/api", says: []string{"Flux's own installation is left out"},
		},
		"what is suspended is left alone, with all below it": {
			files: tree{"cluster/ks.yaml": ks("apps", "suspend: true"), "apps/ks.yaml": ks("app", inShop), "app/hr.yaml": hr("api")}, releases: "shop/api!",
		},
		"one for another cluster is left out": {
			files:    tree{"cluster/ks.yaml": ks("far", "kubeConfig: {secretRef: {name: far}}") + ks("app", inShop), "far/hr.yaml": hr("far"), "app/hr.yaml": hr("api")},
			releases: "shop/api", losses: []string{"cluster/ks.yaml:7: spec.kubeConfig: ...another cluster"},
		},
		"a field that has no counterpart is a loss": {
			files:  tree{"cluster/ks.yaml": ks("app", "serviceAccountName: tenant", "future: true", inShop), "app/hr.yaml": hr("api")},
			losses: []string{"cluster/ks.yaml:7: spec.serviceAccountName: ...impersonates", "cluster/ks.yaml:8: spec.future: ...no such setting"},
		},
	})
}

func TestANamespaceIsNeverGuessed(t *testing.T) {
	held := []string{"app/hr.yaml:4: metadata.namespace: ...never guessed"}
	leaf := Options{Paths: []string{"cluster/charts.yaml", "app"}}
	runRepositoryCases(t, map[string]repositoryCase{
		"for a leaf without its Kustomization": {files: tree{"app/hr.yaml": hr("api")}, options: leaf, releases: "default/api!", losses: held, omits: []string{"namespace: default"}},
		"where no Kustomization gives one":     {files: tree{"cluster/ks.yaml": ks("app"), "app/hr.yaml": hr("api")}, releases: "default/api!", losses: held},
		"for the release's records":            {files: tree{"app/hr.yaml": hr("api", inShop)}, options: leaf, releases: "shop/shop-api!", losses: held},
		"and none is needed where both are given": {
			files: tree{"app/hr.yaml": hr("api", inShop, "storageNamespace: shop")}, options: leaf, releases: "shop/shop-api",
		},
		"for another object": {
			files:    tree{"cluster/ks.yaml": ks("app"), "app/all.yaml": plainObject("Service", "name: a", "") + plainObject("Namespace", "name: shop", "")},
			releases: "kube-system/app-manifests", losses: []string{"app/all.yaml:4: metadata: ...Service a has no namespace"},
		},
	})
}

func TestAKustomizationsSourceIsFoundOrAskedFor(t *testing.T) {
	const fromTeam = "sourceRef: {kind: GitRepository, name: team}"
	team := func(branch string) tree {
		return tree{".git/config": "[remote \"origin\"]\n\turl = git@example.com:corp/fleet.git\n", "app/hr.yaml": hr("api"), "team/app/hr.yaml": hr("theirs"), "own/hr.yaml": hr("own"),
			"cluster/ks.yaml": ks("app", fromTeam, inShop) + ks("own", inShop) + "---\n{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: team, namespace: flux-system}," +
				` spec: {url: "https://example.com/corp/fleet", ref: {branch: ` + branch + "}}}"}
	}
	generator := func(source, operation string) string {
		return "---\n{apiVersion: source.extensions.fluxcd.io/v1beta1, kind: ArtifactGenerator, metadata: {name: split, namespace: flux-system}, spec: {\n" +
			"  sources: [{alias: repo, " + source + "}], artifacts: [{name: part, copy: [" + operation + "]}]}}\n"
	}
	const own, fromPart = "kind: GitRepository, name: flux-system", "sourceRef: {kind: ExternalArtifact, name: part}"
	runRepositoryCases(t, map[string]repositoryCase{
		"the checkout's own remote and branch": {files: team("main"), releases: "shop/api shop/own"},
		"another branch is not this checkout": {
			files: team("next"), releases: "shop/own", losses: []string{"cluster/ks.yaml:7: spec.sourceRef: ...--source team=DIR"},
		},
		"a named checkout":        {files: team("next"), options: Options{Sources: tree{"flux-system/team": "team"}}, releases: "shop/theirs shop/own"},
		"a name that nothing has": {files: team("main"), options: Options{Sources: tree{"taem": "team"}}, says: []string{"--source taem: nothing in the input uses"}},
		"a checkout that is none": {options: Options{Sources: tree{"team": "gone"}}, refusal: `"gone" is no directory`},
		"paths start at the repository, wherever it lies": {
			files:   tree{"fleet/.git/HEAD": "", "fleet/cluster/ks.yaml": ks("app", inShop), "fleet/app/all.yaml": plainObject("Service", "name: a", "")},
			options: Options{Paths: []string{"fleet/cluster"}}, says: []string{"- ./fleet/app/all.yaml"},
		},
		"a chart comes from its source's checkout": {
			files: tree{"cluster/ks.yaml": ks("app", inShop), "team/charts/api/Chart.yaml": "apiVersion: v2\nname: api\nversion: 1.0.0\n",
				"app/hr.yaml": hr("api", "chart: {spec: {chart: charts/api, "+fromTeam+"}}")},
			options: Options{Sources: tree{"team": "team"}}, says: []string{"chart: ./team/charts/api"},
		},
		"an artifact whose generator a later Kustomization applies": {
			files: tree{"cluster/ks.yaml": ks("app", fromPart, inShop) + ks("sources"), "deep/app/hr.yaml": hr("api"),
				"sources/split.yaml": generator(own, `{from: "@repo/deep/**", to: "@artifact/"}`)},
			releases: "shop/api",
		},
		"an artifact that merges files": {
			files:   tree{"cluster/ks.yaml": ks("app", fromPart) + generator(own, `{from: "@repo/**", to: "@artifact/", strategy: Merge}`)},
			refusal: "cluster/ks.yaml:10: spec.artifacts[0].copy[0]: only the strategy Overwrite is read",
		},
		"an artifact that is made of itself": {
			files:   tree{"cluster/ks.yaml": ks("app", fromPart) + generator("kind: ExternalArtifact, name: part", `{from: "@repo/**", to: "@artifact/"}`)},
			refusal: "among its own sources",
		},
	})
}

func TestABadKustomizationIsRefusedWithItsPlace(t *testing.T) {
	nested := tree{"cluster/ks.yaml": ks("k0")}
	for i := range maxNesting {
		nested[fmt.Sprintf("k%d/ks.yaml", i)] = ks(fmt.Sprintf("k%d", i+1))
	}
	runRepositoryCases(t, map[string]repositoryCase{
		"a path that is not there": {files: tree{"cluster/ks.yaml": ks("app", "path: ./gone")}, refusal: "cluster/ks.yaml:7: spec.path: the source has no files under ./gone"},
		"a path above the root":    {files: tree{"cluster/ks.yaml": ks("app", "path: ../other")}, refusal: "cluster/ks.yaml:7: spec.path: it leaves the source"},
		"a file that is no YAML":   {files: tree{"cluster/ks.yaml": ks("app"), "app/a.yaml": "a: 1\nb: c: d"}, refusal: "app/a.yaml:2: not valid YAML"},
		"patches that are no list": {files: tree{"cluster/ks.yaml": ks("app", "patches: a"), "app/hr.yaml": hr("api")}, refusal: "cluster/ks.yaml:7: spec.patches: expected a list"},
		"a cycle of dependencies": {
			files:   tree{"cluster/ks.yaml": ks("a", "dependsOn: [{name: b}]") + ks("b", "dependsOn: [{name: a}]")},
			refusal: "cluster/ks.yaml:7: spec.dependsOn: a cycle, flux-system/a -> flux-system/b -> flux-system/a",
		},
		"two clusters at once": {
			files:   tree{"cluster/eu/ks.yaml": ks("app", inShop), "cluster/us/ks.yaml": ks("app", "targetNamespace: other"), "app/hr.yaml": hr("api")},
			refusal: "one cluster at a time",
		},
		"nesting without end": {files: nested, refusal: "k19/ks.yaml:2: Kustomizations are nested deeper than the limit of 20"},
		"variables that never settle": {
			files: tree{"cluster/ks.yaml": ks("app", "postBuild: {substituteFrom: [{kind: ConfigMap, name: v}]}"),
				"app/v.yaml": plainObject("ConfigMap", "name: v, namespace: flux-system", "data: {a: 'x${a}'}")},
			refusal: "limit of 20 rounds",
		},
	})
}
