package importer

import (
	"strings"
	"testing"
)

func appWith(postBuild string, values ...string) tree {
	return tree{"cluster/ks.yaml": ks("app", inShop, "postBuild: {"+postBuild+"}"), "app/hr.yaml": hr("api", "values:", "  "+strings.Join(values, "\n    "))}
}

func plus(files tree, name, content string) tree {
	files[name] += content
	return files
}

func TestSubstitutionsBecomeVars(t *testing.T) {
	settings := func(data string) string {
		return plainObject("ConfigMap", "name: settings, namespace: flux-system", "data: "+data)
	}
	const fromSettings = "substituteFrom: [{kind: ConfigMap, name: settings}]"
	runRepositoryCases(t, map[string]repositoryCase{
		"one var reaches values, versions, patches and manifests": {
			files: tree{"cluster/ks.yaml": ks("app", inShop, "postBuild: {substitute: {domain: example.com, version: 1.2.3}}"),
				"app/hr.yaml": hr("api", "values: {host: 'api.${domain}'}", "chart: {spec: {chart: app, version: '${version}', sourceRef: {kind: HelmRepository, name: corp, namespace: default}}}",
					"postRenderers: [{kustomize: {patches: [{patch: \"kind: Service\\nmetadata: {name: a}\\nspec: {externalName: db.${domain}}\"}]}}]"),
				"app/service.yaml": plainObject("Service", "name: a", "spec: {externalName: '${domain}'}")},
			deployVars: []string{"domain=example.org"}, values: tree{"api": "host: api.example.org"},
			objects: tree{"app-manifests": "[{apiVersion: v1, kind: Service, metadata: {name: a, namespace: shop}, spec: {externalName: example.org}}]"},
			says:    []string{"vars:\n  domain: example.com\n  version: 1.2.3\n", "version: $(vars.version)", "db.$(vars.domain)"},
		},
		"a value gets the type and the shape that Flux gives it": {
			files: appWith(`substitute: {count: "3", up: "yes", float: "1.10", list: "[a, b]", quote: '"'}`,
				"count: '${count}'", "text: ${count}x", "up: ${up}", "float: ${float}", "tag: v${float}", "list: ${list}", "quoted: ${quote}${count}${quote}"),
			values: tree{"api": `{count: 3, text: 3x, up: true, float: 1.1, tag: v1.10, list: [a, b], quoted: "3"}`}, says: []string{"count: $(vars.count)", "count: 3\n"},
		},
		"defaults, functions and escapes": {
			files:  appWith("substitute: {a: one}", "set: ${a:=x}", "unset: ${b:=x}", "upper: ${a^^}", "literal: $${a} $a", "ours: $(vars.a) $$(helmflow.release)"),
			values: tree{"api": `{set: one, unset: x, upper: ONE, literal: "${a} $a", ours: "$(vars.a) $(helmflow.release)"}`},
		},
		"a name with several values is written in place": {
			files:  plus(plus(appWith("substitute: {app: one}", "name: ${app}"), "cluster/ks.yaml", ks("web", inShop, "postBuild: {substitute: {app: two}}")), "web/hr.yaml", hr("web", "values: {name: '${app}'}")),
			values: tree{"api": "name: one", "web": "name: two"}, omits: []string{"vars"},
		},
		"substitute wins over a ConfigMap that the Kustomization applies itself": {
			files: tree{"cluster/ks.yaml": ks("app", "targetNamespace: flux-system", "postBuild: {substitute: {a: inline}, "+fromSettings+"}"),
				"app/hr.yaml": hr("api", "values: {a: '${a}', b: '${b}'}"), "app/settings.yaml": settings(`{a: map, b: "two\nlines"}`)},
			values: tree{"api": "{a: inline, b: twolines}"},
		},
		"a parent's variables reach a child only through its spec": {
			files: tree{"cluster/ks.yaml": ks("apps", "postBuild: {substitute: {ns: shop, a: one, b: two}}"), "app/hr.yaml": hr("api", "values: {a: '${a}', b: '<${b}>'}"),
				"apps/ks.yaml": ks("app", "targetNamespace: ${ns}", "postBuild: {substitute: {a: '${a}'}}")},
			releases: "shop/api", values: tree{"api": "{a: one, b: <>}"}, says: []string{"app/hr.yaml:2: no variable defines b"},
		},
		"a generated ConfigMap of values keeps its vars, and needs no release": {
			files: tree{"cluster/ks.yaml": ks("app", inShop, "postBuild: {substitute: {domain: example.com, up: 'yes'}}"), "app/values.yaml": "host: api.${domain}\nup: ${up}\n",
				"app/hr.yaml":            hr("api", "valuesFrom: [{kind: ConfigMap, name: tuning}]"),
				"app/kustomization.yaml": "resources: [hr.yaml]\nconfigMapGenerator: [{name: tuning, files: [values.yaml], options: {disableNameSuffixHash: true}}]"},
			releases: "shop/api", deployVars: []string{"domain=example.org"}, values: tree{"api": "{host: api.example.org, up: true}"},
		},
		"without variables nothing is substituted": {files: appWith("substitute: {}", "a: ${a:=x} $$"), values: tree{"api": `a: "${a:=x} $$"`}},
		"unless the strategy is Always":            {files: appWith("substituteStrategy: Always", "a: ${a:=x} $$"), values: tree{"api": `a: "x $"`}},
		"an object can opt out": {
			files: plus(appWith("substitute: {a: one}", "a: ${a}"), "app/script.yaml",
				plainObject("ConfigMap", "name: script, annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}", "data: {run: 'echo ${a} $(vars.a)'}")),
			objects: tree{"app-manifests": `[{apiVersion: v1, kind: ConfigMap, data: {run: "echo ${a} $(vars.a)"},
				metadata: {name: script, namespace: shop, annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}}}]`},
		},
		"another Kustomization's variable is pointed out": {
			files: plus(plus(appWith("substitute: {a: one}", "a: ${a}"), "cluster/ks.yaml", ks("web", inShop)), "web/a.yaml", plainObject("Service", "name: a", "spec: {externalName: '${a}'}")),
			says:  []string{"web/a.yaml:5: spec.externalName: ${a} stays as it is"},
		},
		"a ConfigMap that only the cluster has holds the release": {
			files:    appWith(fromSettings, "a: ${a:=x}"),
			releases: "shop/api!", losses: []string{"app/hr.yaml:8: spec.values.a: ...ConfigMap flux-system/settings, which the input lacks"}, says: []string{"a: ${a}"},
		},
		"it can be passed beside the repository": {
			files:   plus(appWith(fromSettings, "a: ${a:=x}"), "saved.yaml", settings("{a: one}")),
			options: Options{Paths: []string{"cluster", "saved.yaml"}}, releases: "shop/api", values: tree{"api": "a: one"},
		},
		"or its variables can be given": {
			files: appWith(fromSettings, "a: ${a}"), options: Options{Vars: map[string]*string{"a": new("one"), "typo": new("")}},
			values: tree{"api": "a: one"}, says: []string{"--var typo: no Kustomization"},
		},
		"an optional one leaves a default in force": {
			files: appWith("substituteFrom: [{kind: ConfigMap, name: settings, optional: true}]", "a: ${a:=x}"), values: tree{"api": "a: x"},
		},
		"an unknown duration is a loss and no fault": {
			files:    tree{"cluster/ks.yaml": ks("app", inShop, "postBuild: {"+fromSettings+"}"), "app/hr.yaml": hr("api", "timeout: ${t}")},
			releases: "shop/api!", losses: []string{"app/hr.yaml:7: spec.timeout: ...--var t=VALUE"},
		},
		"an object that loses its kind is left out": {
			files:    plus(appWith("substitute: {a: one}", "a: ${a}"), "app/odd.yaml", plainObject("${b}", "name: odd", "")),
			releases: "shop/api", losses: []string{"app/odd.yaml:2: ...needs apiVersion, kind"},
		},
		"what Flux cannot substitute is left out": {
			files:    plus(appWith("substitute: {a: one}", "a: ${a}"), "app/script.yaml", plainObject("ConfigMap", "name: script", "data: {run: '${a.b}'}")),
			releases: "shop/api", losses: []string{"app/script.yaml:2: ConfigMap: ...write $${"},
		},
	})
}

func TestASecretsVariablesStayOutOfTheStack(t *testing.T) {
	const fromSecret = "substituteFrom: [{kind: Secret, name: keys}]"
	secret := plainObject("Secret", "name: keys, namespace: flux-system", "stringData: {token: hunter2}\ndata: {other: aHVudGVyMg==}")
	hidden := []string{"hunter2", "HUNTER2", "aHVudGVyMg"}
	route := plainObject("Service", "name: a", "spec: {externalName: 'a.${token}'}")
	runRepositoryCases(t, map[string]repositoryCase{
		"a whole value is read from the Secret": {
			files:    plus(appWith(fromSecret, "a.b: ${token}", "env: [{name: A, value: '${other}'}]"), "cluster/secret.yaml", secret),
			releases: "shop/api", values: tree{"api": "{a.b: flux-system/keys token, env: [{name: A, value: flux-system/keys other}]}"}, omits: hidden,
		},
		"also from one that only the cluster has, and through a parent": {
			files: tree{"cluster/ks.yaml": ks("apps", "postBuild: {"+fromSecret+"}"), "app/hr.yaml": hr("api", "values: {a: '${mine}'}"),
				"apps/ks.yaml": ks("app", inShop, "postBuild: {substitute: {mine: '${token}'}}")},
			values: tree{"api": "a: flux-system/keys token"},
		},
		"a later value still wins": {
			files: tree{"cluster/ks.yaml": ks("app", inShop, "postBuild: {"+fromSecret+"}"), "app/hr.yaml": hr("api", "valuesFrom: [{kind: ConfigMap, name: tuning}]", "values: {a: later}") +
				plainObject("ConfigMap", "name: tuning", `data: {values.yaml: "a: ${token}\nb: ${token}"}`)},
			values: tree{"api": "{a: later, b: flux-system/keys token}"},
		},
		"a part of a text holds the release": {
			files:    plus(appWith(fromSecret, "url: https://${token}@db", "upper: ${other^^}"), "cluster/secret.yaml", secret),
			releases: "shop/api!", omits: hidden,
			losses: []string{"app/hr.yaml:8: spec.values.url: ...vars are not secret", "app/hr.yaml:9: spec.values.upper: ...vars are not secret"},
		},
		"another object is left out": {
			files:    plus(plus(appWith(fromSecret, "a: b"), "app/route.yaml", route), "cluster/secret.yaml", secret),
			releases: "shop/api", losses: []string{"app/route.yaml:5: spec.externalName: ...Service a is left out"}, omits: hidden,
		},
		"a var without a value is left to each deploy": {
			files:   plus(plus(appWith(fromSecret, "url: https://${token}"), "app/route.yaml", route), "cluster/secret.yaml", secret),
			options: Options{Vars: map[string]*string{"token": nil}}, deployVars: []string{"token=given"},
			values: tree{"api": "url: https://given"}, says: []string{"token: null", "a.$(vars.token)"}, omits: hidden,
		},
		"but not where the import needs it": {
			files:   tree{"cluster/ks.yaml": ks("app", inShop, "postBuild: {"+fromSecret+"}"), "app/hr.yaml": hr("api", "timeout: ${token}")},
			options: Options{Vars: map[string]*string{"token": nil}}, releases: "shop/api!", losses: []string{"app/hr.yaml:7: spec.timeout: ...--var token=VALUE"},
		},
	})
}
