package faults_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/e2e/harness"
)

func jobs(e *harness.Env) []batchv1.Job {
	list, err := e.Kube.BatchV1().Jobs(e.Namespace).List(e.T.Context(), metav1.ListOptions{})
	e.Check(err)
	return list.Items
}

func TestAHookThatIsHardToFindAgainRunsOnceThroughACrash(t *testing.T) {
	t.Parallel()
	hooks := map[string]string{"ttl": `ttl: "0"`, "succeeded": "deletePolicy: hook-succeeded", "generated": "generateName: true"}
	for name, endsUnseen := range map[string]bool{"it ends while nobody looks": true, "it still runs": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t).With(shortLease)
			stack := "releases:\n"
			for release, values := range hooks {
				stack += fmt.Sprintf("  - {name: %s, chart: ./app, wait: false, values: [{migration: {enabled: true, outcome: hold, %s}}]}\n", release, values)
			}
			e.Stack(stack)
			deploy := e.Start("deploy")
			for release := range hooks {
				e.AwaitRunning("hook=" + release + "-migrate")
			}
			deploy.Kill()

			if endsUnseen {
				e.Finish("hook", true)
				e.Eventually("the Jobs have ended", func() bool {
					return !slices.ContainsFunc(jobs(e), func(job batchv1.Job) bool { return job.Status.CompletionTime == nil })
				})
				deploy = e.NewMachine().Start("deploy")
			} else {
				deploy = e.Start("deploy")
				deploy.Await("waiting for Job")
				e.Finish("hook", true)
			}
			deploy.Wait().Exits(0)
			for release := range hooks {
				e.WantHistory(release, "1:deployed")
			}
			e.WantDid("create", "jobs", len(hooks))
			e.Eventually("the TTL and the delete policy have been carried out", func() bool {
				left := jobs(e)
				return len(left) == 1 && strings.HasPrefix(left[0].Name, "generated-migrate-")
			})
		})
	}
}

func TestARandomPasswordSurvivesACrashAndUnchangedRuns(t *testing.T) {
	t.Parallel()
	e := harness.New(t).With(shortLease)
	e.Write("app/templates/secret.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {password: {{ randAlphaNum 24 | quote }} }}")
	e.Stack("releases: [{name: db, chart: ./app, values: [{outcome: hold}]}]")
	password := func() string {
		secret, err := e.Kube.CoreV1().Secrets(e.Namespace).Get(t.Context(), "password", metav1.GetOptions{})
		e.Check(err)
		return string(secret.Data["password"])
	}
	deploy := e.Start("deploy")
	e.AwaitRunning("app=db")
	deploy.Kill()
	original := password()
	e.Finish("app=db", true)

	for _, phase := range []string{"deployed", "unchanged", "unchanged"} {
		e.NewMachine().Must("deploy", "-o", "json").Phases("db:" + phase).NeverSays(original)
		if password() != original {
			t.Fatalf("a run that ended %s changed the password", phase)
		}
	}
	e.WantHistory("db", "1:deployed")
	if !strings.Contains(e.Records("db")[0].Manifest, original) {
		t.Error("the record holds another password than the cluster")
	}
}

func TestARollbackThatDiesTwiceAtItsVeryEndIsNotUndone(t *testing.T) {
	t.Parallel()
	e := harness.New(t).With(shortLease)
	e.Stack("releases: [{name: web, chart: ./app, wait: false}]")
	e.Must("deploy", "--set", "web:message=good")
	e.Must("deploy", "--set", "web:message=bad")
	args := []string{"rollback", e.Namespace + "/web"}
	for _, victim := range []request{{"update", "secrets", "sh.helm.release.v1.web.v2", 1}, {"update", "leases", "helmflow.web", 1}} {
		trap := setTrap(e, killedStateKept, map[string]request{e.Namespace: victim})
		if trap.spring(e.Start(args...)) != 1 {
			t.Fatalf("the rollback never came to %s", victim)
		}
	}
	e.Must(args...).Says("already rolled back")
	e.WantHistory("web", "1:superseded 2:superseded 3:deployed")
	if got := e.Message("web"); got != "good" {
		t.Errorf("the live message is %q", got)
	}
}
