package importer

import (
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
)

const (
	sopsTrailer = "sops: {mac: 'ENC[AES256_GCM,data:y]', version: 3.9.0}"
	decrypts    = "decryption: {provider: sops}"
)

func TestAKustomizationsOtherObjectsBecomeManifests(t *testing.T) {
	pod := plainObject("Pod", "name: a", "spec: {containers: [{name: a, image: api}]}")
	service := plainObject("Service", "name: a", "")
	marked := func(name, mark string) string {
		return plainObject("Service", "name: "+name+", annotations: {kustomize.toolkit.fluxcd.io/"+mark+"}", "")
	}
	runRepositoryCases(t, map[string]repositoryCase{
		"a file that is as Flux would apply it is named": {
			files: tree{"cluster/ks.yaml": ks("app", inShop), "app/a.yaml": service}, withoutDir: true, releases: "shop/app-manifests", says: []string{"- ./app/a.yaml"},
		},
		"others are written as Flux builds them": {
			files: tree{"app/a.yaml": pod, "app/kustomization.yaml": "resources: [a.yaml]\nimages: [{name: api, newTag: v2}]",
				"cluster/ks.yaml": ks("app", inShop, "nameSuffix: -eu", "images: [{name: api, newName: corp/api}]", "commonMetadata: {labels: {team: ops}}")},
			objects: tree{"app-manifests": "[{apiVersion: v1, kind: Pod, metadata: {name: a-eu, namespace: shop, labels: {team: ops}}, spec: {containers: [{name: a, image: 'corp/api:v2'}]}}]"},
			says:    []string{"- ./out/shop.app-manifests.yaml"},
		},
		"a file that also has a HelmRelease is not named": {
			files:   tree{"cluster/ks.yaml": ks("app", inShop), "app/all.yaml": service + hr("api")},
			objects: tree{"app-manifests": "[{apiVersion: v1, kind: Service, metadata: {name: a, namespace: shop}}]"},
		},
		"without a directory the loss names the flag": {
			files: tree{"cluster/ks.yaml": ks("app", "path: ./app", inShop, "namePrefix: x-"), "app/a.yaml": service}, withoutDir: true,
			releases: "shop/app-manifests!", losses: []string{"cluster/ks.yaml:7: spec.path: ...--manifests-dir"},
		},
		"an object has one owner": {
			files: tree{"cluster/ks.yaml": ks("a", inShop) + ks("same", inShop) + ks("other", inShop), "a/a.yaml": service, "same/a.yaml": service,
				"other/a.yaml": plainObject("Service", "name: a", "spec: {type: NodePort}")},
			releases: "shop/a-manifests", losses: []string{"other/a.yaml:2: Service: ...Kustomization flux-system/a applies another"},
		},
		"what Flux would not overwrite is left out": {
			files:   tree{"cluster/ks.yaml": ks("app", inShop), "app/a.yaml": marked("once", "ssa: IfNotPresent") + marked("paused", "reconcile: disabled") + service},
			objects: tree{"app-manifests": "[{apiVersion: v1, kind: Service, metadata: {name: a, namespace: shop}}]"},
			losses:  []string{"app/a.yaml:2: Service: ...only creates once"}, says: []string{"Service paused is left out"},
		},
		"what steers Flux is left out": {
			files: tree{"cluster/ks.yaml": ks("app", inShop), "app/hr.yaml": hr("api"),
				"app/flux.yaml": "{apiVersion: notification.toolkit.fluxcd.io/v1, kind: Alert, metadata: {name: a}}\n---\n{apiVersion: fluxcd.controlplane.io/v1, kind: ResourceSet, metadata: {name: a}}"},
			releases: "shop/api", losses: []string{"app/flux.yaml:3: ResourceSet: ...templates are not run"}, says: []string{"kind Alert"},
		},
		"a ConfigMap of values stays if something else uses it": {
			files: tree{"cluster/ks.yaml": ks("app", inShop), "app/hr.yaml": hr("api", "valuesFrom: [{kind: ConfigMap, name: tuning}]", "values: {mount: tuning}"),
				"app/v.yaml": plainObject("ConfigMap", "name: tuning", "data: {values.yaml: 'a: 1'}")},
			releases: "shop/app-manifests shop/api<shop/app-manifests", values: tree{"api": "{a: 1, mount: tuning}"},
		},
		"a remote resource is a loss, and the rest is built": {
			files:    tree{"cluster/ks.yaml": ks("app", inShop), "app/hr.yaml": hr("api"), "app/kustomization.yaml": "resources:\n- hr.yaml\n- file:///no/such/repository//crds"},
			releases: "shop/api", losses: []string{"app/kustomization.yaml:3: resources: ...download it"},
		},
	})
}

func TestSOPSFilesAreNamedAndNeverRewritten(t *testing.T) {
	secret := plainObject("Secret", "name: keys", "stringData: {a: 'ENC[AES256_GCM,data:x]'}\n"+sopsTrailer)
	generated := func(release string) tree {
		return tree{"cluster/ks.yaml": ks("app", inShop, decrypts), "app/hr.yaml": release, "app/secret.yaml": "password: ENC[AES256_GCM,data:x]\n" + sopsTrailer,
			"app/kustomization.yaml": "resources: [hr.yaml]\nsecretGenerator: [{name: keys, files: [values.yaml=secret.yaml], options: {disableNameSuffixHash: true}}]"}
	}
	runRepositoryCases(t, map[string]repositoryCase{
		"a Secret's file is named": {
			files: tree{"cluster/ks.yaml": ks("app", inShop, decrypts), "app/a.yaml": secret}, says: []string{"- ./app/a.yaml", "sops needs the key"}, omits: []string{"ENC[", "patches"},
		},
		"patches give it Flux's metadata": {
			files: tree{"cluster/ks.yaml": ks("app", inShop, decrypts, "namePrefix: x-", "commonMetadata: {labels: {team: ops}}"), "app/a.yaml": secret},
			says:  []string{"- ./app/a.yaml", "team: ops", "path: /metadata/name", "value: x-keys"}, omits: []string{"ENC["},
		},
		"any other change is a loss": {
			files: tree{"app/a.yaml": secret, "app/hr.yaml": hr("api"),
				"cluster/ks.yaml": ks("app", inShop, decrypts, "patches: [{target: {kind: Secret}, patch: '- {op: add, path: /type, value: Opaque}'}]")},
			releases: "shop/api", losses: []string{"app/a.yaml:2: Secret: ...a SOPS file of its own"}, omits: []string{"ENC["},
		},
		"what Flux does not decrypt is left out": {
			files: tree{"cluster/ks.yaml": ks("app", inShop), "app/a.yaml": secret, "app/hr.yaml": hr("api")}, releases: "shop/api", losses: []string{"app/a.yaml:2: Secret: ...would decrypt"},
		},
		"values that are generated from one name it": {
			files: generated(hr("api", "valuesFrom: [{kind: Secret, name: keys}]")), releases: "shop/api", says: []string{"values:\n      - ./app/secret.yaml"}, omits: []string{"valuesFrom"},
		},
		"any other use of such a Secret holds the release": {
			files: generated(hr("api", "values: {existingSecret: keys}")), releases: "shop/api!",
			losses: []string{"app/hr.yaml:2: HelmRelease: ...another hash", "app/kustomization.yaml: Secret: ...decrypts first"},
		},
	})
}

func TestManifestsAreAppliedAndWaitedForAsByFlux(t *testing.T) {
	objects := plainObject("Pod", "name: a", "") + plainObject("Service", "name: a, labels: {kustomize.toolkit.fluxcd.io/prune: disabled}", "")
	waits := func(r api.Release) bool { return r.Wait == nil || *r.Wait }
	for name, c := range map[string]struct {
		spec, beside string
		holds        func(r api.Release) bool
	}{
		"objects are adopted and drift is undone": {holds: func(r api.Release) bool { return r.TakeOwnership && r.Drift.Mode == api.DriftCorrect }},
		"ignore rules let fields drift":           {spec: "ignore: [{paths: [/spec/replicas]}]", holds: func(r api.Release) bool { return len(r.Drift.Ignore) == 1 }},
		"nothing is waited for by default":        {holds: func(r api.Release) bool { return !waits(r) }},
		"wait lasts as long as the timeout": {
			spec: "wait: true\n  timeout: 7m", holds: func(r api.Release) bool { return waits(r) && r.WaitForJobs && r.Timeout == api.Duration(7*time.Minute) },
		},
		"healthChecks wait only for their kinds": {
			spec: "healthChecks: [{kind: Pod, name: a}]",
			holds: func(r api.Release) bool {
				return waits(r) && len(r.Health) == 1 && r.Health[0].Ignore && r.Health[0].Target.Kind == "Service"
			},
		},
		"objects do not hold up the HelmRelease that they may need": {spec: "wait: true", beside: hr("api"), holds: func(r api.Release) bool { return !waits(r) }},
		"a marked object is kept": {
			holds: func(r api.Release) bool {
				return len(r.Patches) == 1 && r.Patches[0].Target.LabelSelector == "kustomize.toolkit.fluxcd.io/prune=disabled"
			},
		},
		"without prune all are kept": {spec: "prune: false", holds: func(r api.Release) bool { return len(r.Patches) == 1 && r.Patches[0].Target.Name == ".*" }},
	} {
		t.Run(name, func(t *testing.T) {
			r := repositoryCase{files: tree{"cluster/ks.yaml": ks("app", inShop, c.spec), "app/a.yaml": objects, "app/hr.yaml": c.beside}}.run(t)["app-manifests"]
			require.True(t, c.holds(r), "%+v", r)
		})
	}
}

func TestWritingManifestsOverwritesNothing(t *testing.T) {
	enter(t, tree{"cluster/ks.yaml": ks("a", inShop, "namePrefix: x-") + ks("b", inShop, "namePrefix: x-"),
		"a/a.yaml": plainObject("Secret", "name: a", "stringData: {a: hunter2}"), "b/b.yaml": plainObject("Service", "name: b", "")})
	result := must(Import(t.Context(), Options{Tool: Flux, Paths: []string{"cluster"}, ManifestsDir: "out"}))(t)
	require.NotContains(t, string(result.YAML), "hunter2")
	require.NoError(t, result.WriteFiles())
	require.NoError(t, result.WriteFiles(), "the same import can be repeated")
	secret, service := result.Files[0].Path, result.Files[1].Path
	require.Equal(t, fs.FileMode(0o600), must(os.Stat(secret))(t).Mode())

	require.NoError(t, os.Remove(secret))
	require.NoError(t, os.WriteFile(service, []byte("edited"), 0o600))
	require.ErrorContains(t, result.WriteFiles(), "import overwrites nothing")
	require.Equal(t, "edited", string(must(os.ReadFile(service))(t)))
	require.NoFileExists(t, secret)
}
