package parity_test

import (
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

// helm runs Helm 3 or 4, which must succeed.
func helm(e *harness.Env, which string, args ...string) string {
	e.T.Helper()
	return e.Tool(which, args...).Exits(0).Stdout
}

func TestAReleaseGoesBackAndForth(t *testing.T) {
	t.Parallel()
	for name, other := range map[string][]string{
		"Helm 3": {"helm3"}, "Helm 4": {"helm4"}, "Helm 4 server-side": {"helm4", "--server-side=true"},
	} {
		t.Run(name, func(t *testing.T) {
			e := alone(t)
			e.Chart("c", `apiVersion: v1
kind: ConfigMap
metadata: {name: r}
data: {message: {{ .Values.by }}, {{ .Values.by }}: x}
`)
			e.Write("c/templates/hook.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: hook, annotations: {helm.sh/hook: 'pre-upgrade,pre-rollback,test'}}\n")
			theirs := func(args ...string) { t.Helper(); helm(e, other[0], append(args, other[1:]...)...) }
			holds := func(by string) {
				t.Helper()
				equal(t, "data", data(e, "r"), map[string]string{"message": by, by: "x"})
			}
			theirs("install", "r", "./c", "--set", "by=a")
			e.Must("upgrade", "r", "./c", "--set", "by=b")
			holds("b")
			helm(e, other[0], "test", "r")
			theirs("upgrade", "r", "./c", "--set", "by=c")
			holds("c")
			e.Must("rollback", e.Namespace+"/r", "1")
			holds("a")
			theirs("upgrade", "r", "./c", "--set", "by=d")
			holds("d")
			e.Must("upgrade", "r", "./c", "--set", "by=e")
			helm(e, other[0], "rollback", "r", "2")
			holds("b")
			e.Must("upgrade", "r", "./c", "--set", "by=f")
			helm(e, other[0], "rollback", "r", "3")
			holds("c")
			e.Must("upgrade", "r", "./c", "--set", "by=g")
			holds("g")
			e.WantHistory("r", "1:superseded 2:superseded 3:superseded 4:superseded 5:superseded 6:superseded 7:superseded 8:superseded 9:superseded 10:deployed")
			helm(e, other[0], "uninstall", "r", "--keep-history")
			equal(t, "objects", names(e), "ConfigMap/hook")
			e.Must("upgrade", "--install", "r", "./c", "--set", "by=h")
			holds("h")
			theirs("upgrade", "r", "./c", "--set", "by=i")
			e.Stack("releases: [{name: r, chart: ./c}]")
			e.Must("destroy", "--yes")
			equal(t, "objects and history", names(e)+e.History("r"), "ConfigMap/hook")
		})
	}
}

func TestAdoptingAnUpToDateReleaseMakesNoRevision(t *testing.T) {
	t.Parallel()
	for _, which := range []string{"helm3", "helm4"} {
		t.Run(which, func(t *testing.T) {
			e := alone(t)
			e.Write("app/templates/random.yaml", `apiVersion: v1
kind: Secret
metadata: {name: random}
stringData:
  password: {{ randAlphaNum 20 | quote }}
  file: |
    user = app
    salt = {{ randAlphaNum 20 }}
---
{{- $kept := (lookup "v1" "Secret" .Release.Namespace "kept").data | default dict }}
apiVersion: v1
kind: Secret
metadata: {name: kept, annotations: {checksum: {{ $kept.key | default (randAlphaNum 20) | sha256sum }} }}
data: {key: {{ $kept.key | default (randAlphaNum 20 | b64enc) }} }
`)
			e = e.With("HELMFLOW_HELM_VERSION=" + which[len("helm"):])
			e.Stack("releases: [{name: r, chart: ./app, values: [{big: 1000000, test: {enabled: true}}], helmVersion: " + which[len("helm"):] + "}]")
			helm(e, which, "install", "r", "./app", "--set", "big=1000000,test.enabled=true")
			e.Must("deploy", "-o", "json").Phases("r:unchanged")
			e.Must("deploy", "-o", "json", "--set", "r:message=two").Phases("r:deployed")
			helm(e, which, "test", "r")
			e.Must("upgrade", "r", "./app", "--reuse-values", "-o", "json").Phases("r:unchanged")
			e.Must("deploy", "-o", "json", "--set", "r:message=two").Phases("r:unchanged")
			e.WantHistory("r", "1:superseded 2:deployed")
			e.Write("app/templates/more.yaml", configMap("more", ""))
			e.Must("deploy", "-o", "json", "--set", "r:message=two").Phases("r:deployed")
		})
	}
}

func TestAnAutoscalersReplicasAreLeftAlone(t *testing.T) {
	w := newTwin(t)
	replicas := func(e *harness.Env) string {
		return e.Kubectl("get", "deployment", "d", "-o", "jsonpath={.spec.replicas}")
	}
	upgrade := func(spec, container string) string {
		args := []string{"upgrade", "--install", "r", w.holding(deployment(spec, container))}
		ours, helms := w.both(args, args)
		ours.Exits(0)
		helms.Exits(0)
		return "helmflow " + replicas(w.Env) + ", Helm " + replicas(w.helm)
	}
	upgrade("replicas: 1,", "")
	w.kubectl("patch", "deployment", "d", "--subresource=scale", "--type=merge", "--field-manager=autoscaler", "-p", `{"spec":{"replicas":3}}`)
	equal(t, "with the same number", upgrade("replicas: 1,", "args: [a]"), "helmflow 3, Helm 1")
	equal(t, "with the number dropped", upgrade("", "args: [b]"), "helmflow 3, Helm 1")
	equal(t, "with a new number", upgrade("replicas: 2,", "args: [b]"), "helmflow 2, Helm 2")
}

func TestHelmReadsWhatHelmflowWrote(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		w.Write("app/templates/NOTES.txt", "notes\n")
		w.upgrade("./app", "--set", "migration.enabled=true", "--labels", "team=a")
		for _, which := range []string{"helm3", "helm4"} {
			_, ours, _ := strings.Cut(helm(w.Env, which, "get", "all", "r"), "NAMESPACE:")
			_, helms, _ := strings.Cut(helm(w.helm, which, "get", "all", "r"), "NAMESPACE:")
			equal(t, which+" get all", w.printed(ours), w.printed(helms))
			equal(t, which+" list", helm(w.Env, which, "list", "--short", "--selector", "team=a"), "r\n")
		}
	})
}
