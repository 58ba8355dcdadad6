package estate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
	"github.com/stretchr/testify/require"
)

const (
	// keptPassword has its password only while the release has its claim.
	keptPassword   = `{{ $old := lookup "v1" "Secret" .Release.Namespace "db" }}` + secretOfOld
	listedPassword = `{{ $old := dict }}{{ range (lookup "v1" "Secret" .Release.Namespace "").items }}
{{ if eq .metadata.name "db" }}{{ $old = . }}{{ end }}{{ end }}` + secretOfOld
	secretOfOld = `
{apiVersion: v1, kind: Secret, metadata: {name: db},
  data: {user: YQ== {{ if .Values.claim }},
    password: "{{ .Values.password | default (dig "data" "password" (randAlphaNum 12 | b64enc) $old) }}"{{ end }} }}`
	rotated = "cm90YXRlZA=="
)

func (s *shop) password() string {
	return s.Kubectl("get", "secret", "db", "-o", "jsonpath={.data.password}")
}

func (s *shop) rotate(to string) {
	s.Kubectl("patch", "secret", "db", "--field-manager", "rotator", "-p", `{"data": {"password": "`+to+`"}}`)
}

func (s *shop) keepsDisplaced() bool {
	return s.Kubectl("get", "secret", "helmflow.displaced.db", "--ignore-not-found", "-o", "name") != ""
}

func TestARevertFindsAPasswordThatAFailedRevisionHasDropped(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", keptPassword)
	s.asks(oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	before := s.password()
	s.asks(oneWave, "name: db, test: true, set: [test.enabled=true, test.outcome=fail]")
	s.deploy().Exits(1)
	require.Empty(t, s.password(), "the tests must see the revision as it is")
	s.asks(oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	require.Equal(t, before, s.password())
	require.False(t, s.keepsDisplaced())

	s.asks("rollout: {"+soaked+"}, "+oneWave, "name: db")
	s.deploy().Exits(0)
	require.False(t, s.keepsDisplaced(), "the commit makes it final")
}

func TestARevertGivesBackWhatAnUndoingWould(t *testing.T) {
	for _, installer := range []string{"helmflow", "helm"} {
		t.Run(installer, func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/password.yaml", keptPassword)
			s.Write("app/templates/adopts.yaml", `{{ if .Values.password }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {mode: new}}
{{ end }}`)
			s.Kubectl("create", "configmap", "settings", "--from-literal=mode=old")
			const good, fails = "name: db, set: [claim=true]", "test.enabled=true, test.outcome=fail"
			if installer == "helm" {
				s.Helm("install", "db", "./app", "--set", "claim=true")
			} else {
				s.asks(oneWave, good)
				s.deploy().Exits(0)
				s.rotate(rotated)
			}
			before := s.password()
			s.asks(oneWave, "name: db, test: true, takeOwnership: true, set: [claim=true, password=bmV3, "+fails+"]")
			s.deploy().Exits(1)
			s.asks(oneWave, good)
			s.Must("plan").Says("mode: old").NeverSays(before)
			s.deploy().Exits(0)
			require.Equal(t, before, s.password())
			require.Equal(t, "old", s.Kubectl("get", "configmap", "settings", "-o", "jsonpath={.data.mode}"))

			s.asks(oneWave, "name: db, test: true, takeOwnership: true, set: [claim=true, password=bmV3, "+fails+"]")
			s.deploy().Exits(1)
			s.asks(oneWave, "name: db, set: [claim=true, message=onwards]")
			s.deploy().Exits(0)
			require.Equal(t, "bmV3", s.password(), "other input may build on what has replaced the chart's own password")
		})
	}
}

func TestAnyInputFindsARotatedPasswordThatWasWrittenOver(t *testing.T) {
	for name, template := range map[string]string{"by name": keptPassword, "in a list": listedPassword} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/password.yaml", template)
			asks := func(values string) { s.asks(undoes+", "+oneWave, "name: db, set: [claim=true, "+values+"]") }
			asks("message=good")
			s.deploy().Exits(0)
			s.rotate(rotated)
			asks("password=bmV3")
			s.deployUpTo("eu").Kill()
			s.Helm("test", "db")
			s.deployUpTo("eu").Kill()
			s.WantHistory("db", upgraded)

			if template == listedPassword {
				s.Kubectl("delete", "secret", "db")
			}
			asks("message=other")
			deploy := s.deployUpTo("eu")
			require.Equal(t, rotated, s.password())
			s.answer("eu", broken)
			deploy.Wait().Exits(1)
			asks("password=b3RoZXI=")
			s.deployUpTo("eu").Kill()
			s.Kubectl("delete", "secret", "db")
			asks("message=mended")
			s.answer("eu", healthy)
			s.deploy().Exits(0)
			require.Equal(t, rotated, s.password(), "it is still somebody else's after an undoing")
		})
	}
}

func TestAnUndoingKeepsOthersKeysWhereObjectsAreWrittenWhole(t *testing.T) {
	for _, how := range []string{"forceReplace: true", "helmVersion: 3", "helmVersion: 4, forceConflicts: true"} {
		t.Run(how, func(t *testing.T) {
			s := newShop(t)
			template := keptPassword + "\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: keys}, data: {a: {{ .Values.message }} }}"
			s.Write("app/templates/password.yaml", template)
			s.asks(undoes+", "+oneWave, "name: db, set: [claim=true], "+how)
			s.deploy().Exits(0)
			s.rotate(rotated)
			s.Kubectl("patch", "secret/db", "configmap/keys", "-p", `{"data": {"token": "dG9r"}}`)
			if how != "forceReplace: true" {
				s.Write("app/templates/password.yaml", strings.ReplaceAll(template, "{apiVersion: v1,", "{apiVersion: v1, immutable: true,"))
			}
			s.asks(undoes+", "+oneWave, "name: db, set: [claim=true, password=bmV3, message=bad], "+how)
			if how == "helmVersion: 3" {
				s.answer("eu", broken)
				s.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
					if r.Verb == "create" && r.Resource == "secrets" && r.Name == "db" && !r.DryRun {
						return faultproxy.Unavailable()
					}
					return faultproxy.Pass()
				})
				deploy := s.startDeploy()
				s.Eventually("the Secret has gone", func() bool { return s.Kubectl("get", "secret", "db", "--ignore-not-found") == "" })
				deploy.Kill()
				s.fail("eu", faultproxy.Pass())
			}
			s.answer("eu", broken)
			s.deploy().Exits(1).Says("rolled-back").NeverSays("stays as it was changed")
			const fields = "jsonpath={.items[*].data.password} {.items[*].data.token} {.items[*].data.a}{.items[*].immutable}"
			require.Equal(t, rotated+" dG9r dG9r hello", s.Kubectl("get", "secret/db", "configmap/keys", "-o", fields))
		})
	}
}

func TestNoDiffShowsASecretsValueThatAnotherObjectRepeats(t *testing.T) {
	s := newShop(t)
	s.Kubectl("create", "secret", "generic", "theirs", "--from-literal=key=hidden-theirs")
	s.Write("app/templates/password.yaml", `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {key: {{ .Values.key }} }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {own: "auth {{ .Values.key }}",
  theirs: "auth {{ dig "data" "key" "" (lookup "v1" "Secret" .Release.Namespace "theirs") | b64dec }}"}}`)
	s.asks(oneWave, "name: db, set: [key=hidden-one]")
	s.deploy().Exits(0)
	s.asks(oneWave, "name: db, set: [key=hidden-two]")
	s.Must("plan").Says("own: auth").NeverSays("hidden-")
	s.deploy().Exits(0)
	s.Must("rollback", s.Namespace+"/db", "--dry-run").Says("theirs: auth").NeverSays("hidden-")
	s.Must("history", "eu:"+s.Namespace+"/db", "--diff", "2").Says("theirs: auth").NeverSays("hidden-")
}

func TestNoCorrectionWritesOverAPasswordThatTheChartMayKeep(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", listedPassword)
	s.asks(oneWave, "name: db, set: [claim=true], drift: {mode: correct}")
	s.deploy().Exits(0)
	s.rotate(rotated)
	s.Run("plan").Exits(1).Says("may keep by lookup")
	s.deploy().Exits(1).Says("--redeploy")
	s.deploy("--redeploy").Exits(0)
	s.deploy().Exits(0)
	require.Equal(t, rotated, s.password())
}

func TestAnUndoingLeavesARotatedPasswordAsItWas(t *testing.T) {
	for _, method := range []string{"false", "true, forceConflicts: true"} {
		t.Run("serverSideApply "+method[:4], func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/password.yaml", keptPassword)
			asks := func(values string) {
				s.asks(undoes+", "+oneWave, "name: db, serverSideApply: "+method+", set: [claim=true, "+values+"]")
			}
			asks("message=good")
			s.deploy().Exits(0)
			s.rotate(rotated)
			s.answer("eu", broken)
			for _, values := range []string{"message=keeps", "password=bmV3", "message=again"} {
				asks(values)
				s.deploy().Exits(1).Says("rolled-back").NeverSays(rotated, "rotated")
				require.Equal(t, rotated, s.password(), values)
			}

			s.Write("app/templates/password.yaml", "")
			asks("message=dropped")
			s.deploy().Exits(1).Says("rolled-back")
			require.Equal(t, rotated, s.password(), "what one undoing has put back is still somebody else's")

			s.Write("app/templates/password.yaml", keptPassword)
			asks("password=Zmlyc3Q=")
			s.deployUpTo("eu").Kill()
			s.rotate("dHdpY2U=")
			asks("password=c2Vjb25k")
			s.answer("eu", broken)
			s.deploy().Exits(1).Says("rolled-back")
			require.Equal(t, "dHdpY2U=", s.password(), "the last rotation counts")

			asks("password=b3RoZXI=")
			deploy := s.deployUpTo("eu")
			s.rotate("bGF0ZXI=")
			s.answer("eu", broken)
			deploy.Wait().Exits(1).Says("Secret/db keeps its key password")
			require.Equal(t, "bGF0ZXI=", s.password())
		})
	}
}

func TestARollbackByHandAfterAFailureIsAnUndoing(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", strings.Replace(keptPassword, ".Values.claim", "true", 1))
	s.asks(oneWave, "name: db")
	s.deploy().Exits(0)
	s.rotate(rotated)
	s.asks(oneWave, "name: db, test: true, set: [claim=true, password=bmV3, test.enabled=true, test.outcome=fail]")
	s.deploy().Exits(1)
	claim := s.claimOn("eu", "db")
	s.Must("rollback", s.Namespace+"/db")
	require.Equal(t, rotated, s.password())
	require.Equal(t, claim, s.claimOn("eu", "db"))
}

func TestADroppedPasswordOutlastsThePruningOfRecordsUnlessItHasComeBack(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", keptPassword)
	const undoing, fails = undoes + ", " + oneWave, "migration.enabled=true, migration.outcome=fail"
	s.asks(undoing, "name: db")
	s.deploy().Exits(0)
	s.asks(undoing, "name: db, set: [claim=true]")
	deploy := s.deployUpTo("eu")
	first := s.password()
	s.answer("eu", broken)
	deploy.Wait().Exits(1)
	s.asks(undoing, "name: db, maxHistory: 2, set: ["+fails+"]")
	s.deploy().Exits(1)
	owners := s.Kubectl("get", "secret", "helmflow.displaced.db", "-o", "jsonpath={.metadata.ownerReferences[*].name}")
	require.Equal(t, "sh.helm.release.v1.db.v3 sh.helm.release.v1.db.v4", owners)
	s.asks(undoing, "name: db, set: [claim=true, message=mended]")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	require.Equal(t, first, s.password())

	s.asks(undoing, "name: db, set: [message=drops]")
	s.answer("eu", broken)
	s.deploy().Exits(1)
	s.Kubectl("patch", "secret", "db", "-p", `{"data": {"password": null}}`)
	s.asks(undoing, "name: db, set: [claim=true, message=anew]")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	require.NotEqual(t, first, s.password(), "somebody has removed it, for the chart to make another")
}

func TestAnUndoingGivesBackWhatAnAdoptionHasWrittenOver(t *testing.T) {
	for name, fails := range map[string]string{
		"in its soak":      "",
		"and is destroyed": ", wait: true",
		"at its install":   ", onInstallFailure: uninstall, test: true, values: [{test: {enabled: true, outcome: fail}}]",
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/adopts.yaml", `{{ if .Values.adopts }}
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: new, more: x}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, labels: {tier: new}}, data: {mode: new}}
{{ end }}`)
			if fails == "" {
				s.asks(undoes+", "+oneWave, "name: db")
				s.deploy().Exits(0)
			}
			s.Kubectl("create", "secret", "generic", "db", "--from-literal=password=rotated")
			s.Kubectl("create", "configmap", "settings", "--from-literal=mode=old")
			s.asks(undoes+", "+oneWave, "name: db, takeOwnership: true, set: [adopts=true]"+fails)
			s.answer("eu", broken)
			s.deploy().Exits(1)
			if name == "and is destroyed" {
				s.Must("destroy", "--yes")
			}
			require.JSONEq(t, `{"password": "`+rotated+`"}`, s.Kubectl("get", "secret", "db", "-o", "jsonpath={.data}"))
			require.Equal(t, "old", s.Kubectl("get", "configmap", "settings", "-o", "jsonpath={.data.mode}{.metadata.labels.tier}"))
		})
	}
}

func TestAnUndoingTellsItsOwnStringDataFromARotation(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ .Values.password }} }}`)
	asks := func(password string) {
		s.asks(undoes+", "+oneWave, "name: db, helmVersion: 4, set: [password="+password+"]")
	}
	asks("first")
	s.deploy().Exits(0)
	s.rotate(rotated)
	asks("second")
	s.deployUpTo("eu").Kill()
	asks("third")
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back").NeverSays("keeps its key")
	require.Equal(t, rotated, s.password())

	asks("good")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	asks("bad")
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back")
	require.Equal(t, "Z29vZA==", s.password())
}

func TestARotatedPasswordThatTheChartLooksUpIsNoDrift(t *testing.T) {
	for _, version := range []string{"3", "4"} {
		t.Run("Helm "+version, func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/password.yaml", keptPassword)
			s.asks(oneWave, "name: db, set: [claim=true], drift: {mode: correct}, helmVersion: "+version)
			s.deploy().Exits(0)
			s.rotate(rotated)
			s.deploy().Exits(0).NeverSays("corrected")
			s.Kubectl("patch", "secret", "db", "-p", `{"data": {"user": null}}`)
			s.deploy().Exits(0).Says("corrected")
			require.Equal(t, "YQ== "+rotated, s.Kubectl("get", "secret", "db", "-o", "jsonpath={.data.user} {.data.password}"))
		})
	}
}

func TestNoDiffShowsThePasswordsOfAdoptedObjects(t *testing.T) {
	s := newShop(t)
	s.asks(oneWave, "name: db")
	s.deploy().Exits(0)
	s.Kubectl("create", "secret", "generic", "db", "--from-literal=key=hidden-one", "--from-literal=stays=hidden-three")
	s.Kubectl("create", "configmap", "settings", "--from-literal=note=is hidden-one or hidden-three", "--from-literal=url=pg://app:hidden-two@legacy/x")
	s.Write("app/templates/adopts.yaml", `{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {key: new}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {note: none, url: none}}`)
	s.asks(oneWave, "name: db, takeOwnership: true, test: true, set: [test.enabled=true, test.outcome=fail]")
	s.Must("plan").Says("@legacy").NeverSays("hidden-")
	s.deploy().Exits(1)
	s.Must("rollback", s.Namespace+"/db", "--dry-run").Says("@legacy").NeverSays("hidden-")
}

func TestAnUndoingGivesBackWhatAServerSideAdoptionHasReplacedWhole(t *testing.T) {
	s := newShop(t)
	const release = "name: db, helmVersion: 4, forceConflicts: true, takeOwnership: true"
	s.asks(undoes+", "+oneWave, release)
	s.deploy().Exits(0)
	s.Kubectl("create", "service", "clusterip", "front", "--tcp=80")
	before := s.Kubectl("get", "service", "front", "-o", "jsonpath={.spec}")
	s.Write("app/templates/adopts.yaml", `{apiVersion: v1, kind: Service, metadata: {name: front},
  spec: {type: NodePort, selector: {tier: db}, ports: [{name: web, port: 81}]}}`)
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back")
	require.JSONEq(t, before, s.Kubectl("get", "service", "front", "-o", "jsonpath={.spec}"))
}

func TestAnUndoingGivesBackAnAdoptedObjectThatWasRecreated(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db, takeOwnership: true, onImmutableChange: recreate")
	s.deploy().Exits(0)
	s.Kubectl("create", "service", "clusterip", "front", "--clusterip=None", "--tcp=80")
	s.Write("app/templates/adopts.yaml", `{apiVersion: v1, kind: Service, metadata: {name: front},
  spec: {selector: {app: other}, ports: [{name: "80", port: 80}]}}`)
	s.answer("eu", broken)
	s.deploy().Exits(1).Says("rolled-back")
	require.Equal(t, "front", s.Kubectl("get", "service", "front", "-o", "jsonpath={.spec.selector.app}"))
}

func TestAListOfSecretsHasTheKeysThatWereDropped(t *testing.T) {
	s := newShop(t)
	s.Write("app/templates/password.yaml", listedPassword)
	s.asks(oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	before := s.password()
	s.asks(oneWave, "name: db, test: true, set: [test.enabled=true, test.outcome=fail]")
	s.deploy().Exits(1)
	s.asks(oneWave, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	require.Equal(t, before, s.password())
}

func TestAnUndoingLeavesWhatAConfigMapHasOnlyRepeated(t *testing.T) {
	for _, version := range []string{"3", "4"} {
		t.Run("Helm "+version, func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/settings.yaml", `{{ $old := lookup "v1" "ConfigMap" .Release.Namespace "settings" }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings},
  data: {mode: {{ dig "data" "mode" "first" $old }}, says: {{ .Values.message }} }}`)
			s.asks(undoes+", "+oneWave, "name: db, set: [message=good], helmVersion: "+version)
			s.deploy().Exits(0)
			s.Kubectl("patch", "configmap", "settings", "-p", `{"data": {"mode": "tuned"}}`)
			s.asks(undoes+", "+oneWave, "name: db, set: [message=bad], helmVersion: "+version)
			s.answer("eu", broken)
			s.deploy().Exits(1).Says("rolled-back")
			require.Equal(t, "tuned good", s.Kubectl("get", "configmap", "settings", "-o", "jsonpath={.data.mode} {.data.says}"))
		})
	}
}

func TestAnUndoingLeavesASecretImmutable(t *testing.T) {
	for _, more := range []string{"helmVersion: 3", "helmVersion: 4, onImmutableChange: recreate"} {
		t.Run(more, func(t *testing.T) {
			s := newShop(t)
			s.Write("app/templates/password.yaml", keptPassword)
			s.asks(undoes+", "+oneWave, "name: db, set: [claim=true], "+more)
			s.deploy().Exits(0)
			s.rotate(rotated)
			s.Write("app/templates/password.yaml", strings.Replace(keptPassword, "kind: Secret,", "kind: Secret, immutable: true,", 1))
			s.answer("eu", broken)
			s.deploy().Exits(1).Says("rolled-back", "Secret/db stays immutable")
			require.Equal(t, rotated, s.password())
		})
	}
}

// widgets is a shop with a subchart that has a CRD in crds/.
type widgets struct{ *shop }

func (w widgets) define(field string, versions ...string) {
	group, served := w.Namespace+".example.com", ""
	for i, version := range append([]string{"v1"}, versions...) {
		served += fmt.Sprintf(`{name: %s, served: true, storage: %t,
    schema: {openAPIV3Schema: {type: object, properties: {%s: {type: string}}}}},`, version, i == 0, field)
	}
	w.Write("app/charts/operator/crds/widgets.yaml", `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: widgets.`+group+`},
  spec: {group: `+group+`, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [`+served+`]}}`)
}

func (w widgets) wantFields(want ...string) {
	w.T.Helper()
	const fields = `go-template={{range $name, $_ := (index .spec.versions 0).schema.openAPIV3Schema.properties}}{{$name}} {{end}}`
	require.ElementsMatch(w.T, want, strings.Fields(w.Kubectl("get", "crd", "widgets."+w.Namespace+".example.com", "-o", fields)))
}

func TestAnUpdatedCRDGetsItsFieldsBackHoweverTheRevisionFails(t *testing.T) {
	w := widgets{newShop(t)}
	w.Write("app/charts/operator/Chart.yaml", "{apiVersion: v2, name: operator, version: 1.0.0}")
	// The lookup keeps this failure from being foreseen before crds/ is written.
	w.Write("app/templates/fails.yaml", `{{ if and .Values.fails (not (lookup "v1" "ConfigMap" .Release.Namespace "none")) }}
{{ fail "no" }}{{ end }}`)
	version := func(field, values string, versions ...string) {
		w.define(field, versions...)
		w.asks(undoes+", "+oneWave, "name: db, crds: update, set: ["+values+"]")
	}
	version("good", "")
	w.deploy().Exits(0)
	version("killed", "")
	w.Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
		if r.Verb == "create" && strings.HasPrefix(r.Name, "sh.helm.release") {
			return faultproxy.Unavailable()
		}
		return faultproxy.Pass()
	})
	deploy := w.startDeploy()
	w.Eventually("it has come to its record", func() bool {
		return slices.ContainsFunc(w.Proxy.Requests(), func(r faultproxy.Request) bool { return r.Faulted })
	})
	deploy.Kill()
	w.fail("eu", faultproxy.Pass())
	w.wantFields("killed")
	version("good", "")
	w.Must("plan").Says("put back")
	w.deploy().Exits(0)
	w.wantFields("good", "killed")

	version("unrendered", "fails=true")
	w.deploy().Exits(1)
	w.wantFields("good", "killed", "unrendered")
	version("unmigrated", "migration.enabled=true, migration.outcome=fail")
	w.deploy().Exits(1)
	w.wantFields("good", "killed", "unrendered", "unmigrated")

	version("bad", "")
	w.deployUpTo("eu").Kill()
	w.Helm("test", "db")
	w.answer("eu", broken)
	w.deploy().Exits(1).Says("rolled-back")
	w.wantFields("good", "killed", "unrendered", "unmigrated", "bad")

	version("versioned", "", "v2")
	w.deploy().Exits(1).Says("rolled-back", "stays as it was changed: it has another version now")
	version("next", "", "v2")
	w.answer("eu", healthy)
	w.deploy().Exits(0)
	w.Must("rollback", w.Namespace+"/db")
	w.wantFields("next") // As with Helm, a plain rollback leaves CRDs alone.
}
