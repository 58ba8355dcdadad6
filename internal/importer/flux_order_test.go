package importer

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheOrderOfKustomizationsBecomesNeeds(t *testing.T) {
	with := func(more tree) tree {
		files := tree{"db/hr.yaml": hr("db"), "app/hr.yaml": hr("api")}
		maps.Copy(files, more)
		return files
	}
	after := func(name string) string { return "dependsOn: [{name: " + name + "}]" }
	service := plainObject("Service", "name: a", "")
	runRepositoryCases(t, map[string]repositoryCase{
		"a dependency's releases come first": {files: with(tree{"cluster/ks.yaml": ks("db", inShop) + ks("app", inShop, after("db"))}), releases: "shop/db shop/api<shop/db"},
		"manifests come before the HelmReleases beside them": {
			files:    with(tree{"cluster/ks.yaml": ks("db", inShop) + ks("app", inShop, after("db")), "app/service.yaml": service}),
			releases: "shop/db shop/app-manifests<shop/db shop/api<shop/app-manifests",
		},
		"order passes through a Kustomization without releases": {
			files:    with(tree{"cluster/ks.yaml": ks("db", inShop) + ks("empty", after("db")) + ks("app", inShop, after("empty")), "empty/README.md": ""}),
			releases: "shop/db shop/api<shop/db",
		},
		"a dependency in another namespace": {
			files:    with(tree{"cluster/ks.yaml": ks("data", "targetNamespace: data") + ks("app", inShop, "dependsOn: [{name: db, namespace: data}]"), "data/ks.yaml": ks("db", inShop)}),
			releases: "shop/db shop/api<shop/db",
		},
		"a child comes after what its parent depends on": {
			files: with(tree{"cluster/ks.yaml": ks("db", inShop) + ks("apps", after("db")), "apps/ks.yaml": ks("app", inShop)}), releases: "shop/db shop/api<shop/db",
		},
		"children count where the parent waits for them": {
			files: with(tree{"cluster/ks.yaml": ks("data", "wait: true") + ks("app", inShop, after("data")), "data/ks.yaml": ks("db", inShop)}), releases: "shop/db shop/api<shop/db",
		},
		"children count where the parent checks their releases": {
			files: with(tree{"data/ks.yaml": ks("db", inShop),
				"cluster/ks.yaml": ks("data", "healthChecks: [{kind: HelmRelease, name: db, namespace: shop}]") + ks("app", inShop, after("data"))}),
			releases: "shop/db shop/api<shop/db",
		},
		"other children do not count": {
			files: with(tree{"cluster/ks.yaml": ks("data") + ks("app", inShop, after("data")), "data/ks.yaml": ks("db", inShop)}), releases: "shop/db shop/api",
		},
		"a HelmRelease's own order wins over the opposite one": {
			files:    with(tree{"cluster/ks.yaml": ks("db", inShop) + ks("app", inShop, after("db")), "db/hr.yaml": hr("db", after("api"))}),
			releases: "shop/db<shop/api shop/api", says: []string{"release api does not get the need db"},
		},
		"a namespace comes before what lies in it": {
			files:    with(tree{"cluster/ks.yaml": ks("app", inShop) + ks("base"), "base/ns.yaml": plainObject("Namespace", "name: shop", "")}),
			releases: "shop/api<kube-system/base-manifests kube-system/base-manifests",
		},
		"a dependency outside the input is a loss": {
			files: with(tree{"cluster/ks.yaml": ks("app", after("db"), inShop)}), losses: []string{"cluster/ks.yaml:7: spec.dependsOn[0]: ...flux-system/db is not in the input"},
		},
		"a check of another's object is a loss": {
			files:  with(tree{"cluster/ks.yaml": ks("gate", "healthChecks: [{kind: Deployment, name: db}]") + ks("app", inShop), "gate/README.md": ""}),
			losses: []string{"cluster/ks.yaml:7: spec.healthChecks[0]: ...only for its own objects"},
		},
	})
}

func TestAWarningThatHoldsForManyPlacesIsGivenOnce(t *testing.T) {
	c := &conversion{notes: newNotes()}
	for i := range 56 {
		c.warnAt(fmt.Sprint("a.yaml:", i), "is left out")
		c.warnAt("a.yaml:0", "is left out")
	}
	require.Equal(t, []string{"a.yaml:0: is left out (also a.yaml:1; a.yaml:2; a.yaml:3; and 52 more)"}, c.allWarnings())
}
