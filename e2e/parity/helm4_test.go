package parity_test

import (
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
)

func twin4(t *testing.T) *twin { t.Helper(); return twinOf(t, harness.Helm4, "helm4") }

func TestWhatOnlyHelm4HasRendersAsInHelm4(t *testing.T) {
	w := twin4(t)
	w.Chart("c", mirror+"  must: {{ mustToYaml .Values | quote }}\n  toml: {{ mustToToml .Values | quote }}\n")
	w.Write("c/values.yaml", "first: 1\n---\nsecond: 2\n")
	w.Write("two.yaml", "a: {x: 1}\n---\na: {z: 2}\n")
	w.Run("upgrade", "--install", "r", "./c").Exits(1).Says("mustToYaml", "--helm-version 4")
	w.upgrade("./c", "-f", "two.yaml", "--set-json", `{"j": [1]}`, "--wait=watcher", "--rollback-on-failure")
	equal(t, "values", data(w.Env, "r-c")["values"], `{"a":{"x":1,"z":2},"first":1,"j":[1],"second":2}`)
	w.With("HELMFLOW_HELM_VERSION=4").Must("upgrade", "r", "./c", "-o", "json").Phases("r:unchanged")
}

func TestEachRevisionHasTheMethodThatHelm4GivesIt(t *testing.T) {
	w := twin4(t)
	w.upgrade("./app", "--server-side=false")
	w.upgrade("./app", "--set", "message=2")
	w.upgrade("./app", "--set", "message=3", "--server-side=true", "--force-conflicts")
	w.upgrade("./app", "--set", "message=4")
	w.rollback("2")
	w.upgrade("./app", "--set", "message=6")
}

func TestAConflictFailsTheRevisionAsInHelm4(t *testing.T) {
	w := twin4(t)
	w.upgrade(w.holding(configMap("r", "data: {message: one}")))
	w.kubectl("patch", "configmap", "r", "-p", `{"data":{"message":"edited"}}`)
	w.fails(w.holding(configMap("r", "data: {message: two}"))).Says("kubectl-patch", ".data.message", "--force-conflicts")
	w.upgrade("./c", "--force-conflicts")
}

func TestAPostRendererSeesHooksAsHelm4sPluginDoes(t *testing.T) {
	w := twin4(t)
	w.Write("plugin/plugin.yaml", "{apiVersion: v1, name: sed, type: postrenderer/v1, version: 1.0.0, runtime: subprocess, runtimeConfig: {platformCommand: [{command: sed}]}}")
	helm(w.helm, "helm4", "plugin", "install", "./plugin")
	args := func(renderer string) []string {
		return []string{"upgrade", "--install", "r", "./app", "--set", "migration.enabled=true", "--post-renderer", renderer, "--post-renderer-args", "s/example.com/example.org/"}
	}
	w.Run(append(args("sed"), "--helm-version=4")...).Exits(2).Says("plugin")
	ours, helms := w.both(args("/bin/sed"), args("sed"))
	ours.Exits(0)
	helms.Exits(0)
	w.same(args("sed"))
	equal(t, "the hook's image", w.Kubectl("get", "job", "r-migrate", "-o", "jsonpath={..image}")[:20], "registry.example.org")
}

// The oracle's release is installed afresh at each step.
func TestAReleaseGoesFromHelm3ToHelm4AndBackWithTheObjectsOfAFreshInstall(t *testing.T) {
	w := newTwin(t)
	step := func(key string, deploy func()) {
		t.Helper()
		w.holding(configMap("r", "data: {same: "+key+", "+key+": x}"), configMap(key, ""), deployment("", "env: [{name: "+key+"}], args: ["+key+"]"))
		deploy()
		w.helm.Helm("install", "r", "./c")
		equal(t, "objects at step "+key, objects(w.Env, nil), objects(w.helm, nil))
		w.helm.Helm("uninstall", "r", "--wait")
	}
	ours := func(fields string) func() {
		return func() { w.Stack("releases: [{name: r, chart: ./c, " + fields + "}]"); w.Must("deploy") }
	}
	theirs := func(which, fields string) func() {
		return func() {
			helm(w.Env, which, "upgrade", "--install", "r", "./c")
			w.Stack("releases: [{name: r, chart: ./c, " + fields + "}]")
			w.Must("deploy", "-o", "json").Phases("r:unchanged")
		}
	}
	step("a", theirs("helm3", ""))
	step("b", ours("helmVersion: 4, serverSideApply: true"))
	step("c", theirs("helm4", "helmVersion: 4"))
	step("d", ours("helmVersion: 4"))
	step("e", theirs("helm4", ""))
	step("f", ours(""))
	step("g", theirs("helm3", "helmVersion: 4"))
	equal(t, "revisions", len(w.Records("r")), 7)
	w.WantDid("create", "deployments", 1)
}
