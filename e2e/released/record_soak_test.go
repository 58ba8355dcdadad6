//go:build soak

package released_test

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

var keepSamples = flag.Bool("samples", false, "write the samples to "+samples+", rather than to a folder that is thrown away")

// It has a cluster of its own, as the test that reads the samples needs their namespace too.
func TestSoakTheReleasedProgramWritesSamples(t *testing.T) {
	cluster := ownCluster(t)
	e := released(sampleEnv(t, cluster))
	out := t.TempDir()
	if *keepSamples {
		out = sample(e, "")
	}
	e.Write("old.yaml", "apiVersion: helmflow/v1\nname: sample\nreleases: [{name: old, chart: ./chart}]\n")
	e.Must("deploy", "-f", "old.yaml")
	e.Must("deploy", "-l", "name=db", "--set", "db:message=first")
	e.Run("deploy", "-l", "name=db", "--set", "db:outcome=fail").Exits(1)
	e.Must("deploy", "--write-lock", filepath.Join(out, "helmflow.lock"))
	export(e, filepath.Join(out, "cluster.json"), "secrets,configmaps,deployments", "--field-selector=metadata.name!=kube-root-ca.crt")

	// The worker seals the bundle in the namespace of the environment's.
	server, workers := ownTemporal(t), released(harness.On(t, cluster))
	workers.StartWorker(server, sampleCluster)
	e.Shared(server).Must("deploy", "--cluster", sampleCluster, "-o", "json").Phases("db:unchanged raw:unchanged web:unchanged")
	export(workers, filepath.Join(out, "bundles.json"), "secrets")

	state := t.TempDir()
	killed := e.With("HELMFLOW_STATE_DIR="+state).Start("deploy", "--set", "db:message=next", "--set", "web:outcome=hold")
	e.AwaitRunning("hook=web-migrate")
	killed.Await("db: deployed")
	killed.Kill()
	e.Spawn(nil, "tar", "-czf", filepath.Join(out, "state.tar.gz"), "--owner=0", "--group=0", "--exclude=server.log", "-C", state, ".").Wait().Exits(0)
}

// export saves a namespace's objects so that they can be created elsewhere.
func export(e *harness.Env, path string, what ...string) {
	var list unstructured.UnstructuredList
	e.Check(list.UnmarshalJSON([]byte(e.Kubectl(append([]string{"get", "-o", "json"}, what...)...))))
	for _, item := range list.Items {
		delete(item.Object, "status")
		for _, field := range []string{"namespace", "uid", "resourceVersion", "generation", "creationTimestamp"} {
			unstructured.RemoveNestedField(item.Object, "metadata", field)
		}
	}
	text, err := json.MarshalIndent(&list, "", " ")
	e.Check(err)
	e.Check(os.WriteFile(path, append(text, '\n'), 0o644))
}

// With -record v1, these save the released program's histories for the replay test.
func TestSoakTheReleasedProgramTakesEachPathOfItsWorkflows(t *testing.T) {
	for name, scenario := range map[string]func(*team){
		"remote-chart": func(e *team) {
			repo, files := testrepo.HTTP(e.T, testrepo.Options{}), testrepo.Files("db", "1.0.0")
			files["crds/widget.yaml"] = strings.ReplaceAll(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.NS.example.com}, spec: {group: NS.example.com,
  scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`, "NS", e.Namespace)
			repo.Publish(files)
			repo.Down()
			e.Stack("releases: [{name: db, chart: db, repo: " + repo.URL + "}]")
			deploy := e.job.Start("deploy")
			deploy.Await("retrying")
			repo.Up()
			deploy.Wait().Exits(0)
		},
		"hook-clean-up": func(e *team) {
			e.one("test: true, values: [{test: {enabled: true}, migration: {enabled: true, deletePolicy: hook-succeeded, ttl: '60', events: 'pre-install,post-upgrade,pre-rollback,post-delete'}}]")
			e.job.Must("deploy")
			e.job.Must("deploy", "--set", "app:message=two")
			e.job.Must("rollback", e.Namespace+"/app")
			e.job.Must("destroy", "--yes")
		},
		"retries": func(e *team) {
			e.one("retries: 1, onInstallFailure: uninstall, values: [{migration: {enabled: true, outcome: fail}}]")
			e.job.Run("deploy").Exits(1).Says("the release was uninstalled")
		},
		"drift": func(e *team) {
			e.one("drift: {mode: correct}")
			e.job.Must("deploy")
			for _, correct := range [][]string{{"deploy"}, {"drift", "--every", "2s"}} {
				e.Kubectl("patch", "configmap", "app", "-p", `{"data":{"message":"edited"}}`)
				e.job.Must(correct...)
				e.Eventually("the edit is corrected", func() bool { return e.Message("app") == "hello" })
			}
			e.job.Must("drift", "--remove")
		},
		"holder": func(e *team) {
			e.one("wait: false, " + heldMigration)
			older := e.job.Start("deploy")
			e.AwaitRunning(migration)
			e.one("")
			newer := e.job.Start("deploy")
			newer.Await("waiting for run " + older.RunID())
			e.Finish(migration, true)
			older.Wait().Exits(0)
			newer.Wait().Exits(0)
		},
		"yield": func(e *team) {
			e.Stack("releases: [{name: app, chart: ./app, values: [{outcome: hold}]}, {name: web, chart: ./app, needs: [app]}]")
			older := e.job.Start("deploy")
			older.Await("waiting for Deployment")
			e.job.Must("deploy", "--set", "app:outcome=")
			older.Wait().Exits(3)
		},
		"orders": func(e *team) {
			e.one("")
			e.job.Must("deploy")
			for action, code := range map[string]int{"retry": 0, "rollback": 1, "skip": 0, "extend": 0} {
				e.one("values: [{message: " + action + ", migration: {enabled: true, outcome: hold, generateName: true}}]")
				deploy := e.job.Start("deploy")
				deploy.Await("waiting for Job")
				first := e.Did("create", "jobs")
				e.job.Must("remediate", e.Namespace+"/app", "--action", action)
				e.Eventually("a retry has its own migration", func() bool { return action != "retry" || e.Did("create", "jobs") > first })
				switch action {
				case "skip":
					deploy.Wait()
				case "rollback":
					deploy.Await("earlier hook")
				}
				e.Finish(migration, true)
				deploy.Wait().Exits(code)
			}
		},
		"approval": func(e *team) {
			for _, answer := range []struct {
				command, timeout string
				code             int
			}{{"", "1s", 3}, {"cancel", "1h", 3}, {"approve", "1h", 0}} {
				e.Stack("releases: [{name: app, chart: ./app}]\nenvironments: {live: {approval: {waves: [1], timeout: " + answer.timeout + "}, clusters: [{name: " + e.Namespace + "}]}}")
				deploy := e.job.Start("deploy", "-e", "live")
				if deploy.Await("approv"); answer.command != "" {
					e.job.With("HELMFLOW_CLUSTER=").Must(answer.command, deploy.RunID())
				}
				deploy.Wait().Exits(answer.code)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newTeam(t)
			e.job = released(e.job)
			released(e.Env).StartWorker(e.server, e.Namespace)
			scenario(e)
			awaitEnd(e.Env, e.server.Client())
			e.SaveHistories(e.server.Client(), name)
		})
	}
}

func awaitEnd(e *harness.Env, c client.Client) {
	e.Eventually("all workflows have ended", func() bool {
		all, err := outcome.List(e.T.Context(), c, "", 0, nil)
		for _, info := range all {
			if info.GetStatus() == enums.WORKFLOW_EXECUTION_STATUS_RUNNING {
				return false
			}
		}
		return err == nil && len(all) > 0
	})
}
