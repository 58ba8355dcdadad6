package shared

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testidentity"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// documented returns the code block of docs/go-api.md that is in a language and holds a text.
func (e *team) documented(language, text string) string {
	e.T.Helper()
	for _, block := range strings.Split(string(e.read(harness.Root(), "docs/go-api.md")), "```") {
		if code, ok := strings.CutPrefix(block, language+"\n"); ok && strings.Contains(code, text) {
			return code
		}
	}
	e.T.Fatalf("docs/go-api.md has no %s block with %q", language, text)
	return ""
}

func TestTheDocumentedInputStartsAReleaseWithoutHelmflow(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	registry := testrepo.HTTP(t, testrepo.Options{})
	registry.PublishDir(filepath.Join(e.Dir, "app"))
	e.Kubectl("create", "secret", "generic", "web-values", "--from-literal=values.yaml=message: from a Secret")
	input := strings.NewReplacer("https://charts.example.com", registry.URL, `"shop"`, `"`+e.Namespace+`"`).Replace(e.documented("json", `"chart"`))

	for _, want := range []api.Phase{api.PhaseDeployed, api.PhaseUnchanged} {
		run, err := e.server.Client().ExecuteWorkflow(t.Context(), client.StartWorkflowOptions{
			ID: fmt.Sprintf("release/%[1]s/%[1]s/web", e.Namespace), TaskQueue: "helmflow/" + e.Namespace,
		}, "helmflow.Release", json.RawMessage(input))
		e.Check(err)
		var status api.ReleaseStatus
		if e.Check(run.Get(t.Context(), &status)); status.Phase != want {
			t.Errorf("got %+v, want %s", status, want)
		}
	}
	e.WantHistory("web", "1:deployed")
	if got := e.Message("web"); got != "from a Secret" {
		t.Errorf("the message is %q", got)
	}
}

func TestTheDocumentedProgramsBuildInAnotherModuleAndDeploy(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	// The same requirements select the same versions, so that nothing is fetched or compiled again.
	_, requirements, _ := strings.Cut(string(e.read(harness.Root(), "go.mod")), "\n")
	e.Write("go.mod", fmt.Sprintf("module example.com/platform\n%s\nrequire %[2]s v0.0.0\nreplace %[2]s => %q\n", requirements, "github.com/helmflow/helmflow", filepath.Clean(harness.Root())))
	e.Write("go.sum", string(e.read(harness.Root(), "go.sum")))
	e.Write("serve/main.go", e.documented("go", "worker.Run"))
	e.Write("ship/main.go", e.documented("go", "starter.New"))
	build := exec.Command("go", "build", "-o", "bin/", "./serve", "./ship")
	build.Dir, build.Env = e.Dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	e.CreateNamespace("helmflow")
	key := testidentity.NewKey(t)
	e.Write("policy.yaml", "{apiVersion: helmflow/v1, kind: Policy, identities: [{name: ship, may: [deploy], sshKey: "+key.Public+"}]}")
	e.job.With("KUBECONFIG="+e.Proxy.Kubeconfig).Spawn(nil, filepath.Join(e.Dir, "bin", "serve")).Await("serving")
	e.job.With("HELMFLOW_IDENTITY="+key.File).Spawn(nil, filepath.Join(e.Dir, "bin", "ship")).Wait().Exits(0).Says("shop/web deployed")
	if e.Namespace = "shop"; e.Message("web") != "from Go" {
		t.Errorf("the message is %q", e.Message("web"))
	}
}
