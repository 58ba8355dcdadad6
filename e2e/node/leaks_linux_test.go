package node

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const marker = harness.Marker

// vault holds a secret from each source, and runs nothing. A ConfigMap passes them on, as no Secret would tell of them.
const vault = `{{ $made := print (randAlphaNum 6) "` + marker + `" }}
{{ $found := (lookup "v1" "Secret" .Release.Namespace "looked-up").data.password | b64dec }}
apiVersion: v1
kind: Secret
metadata: {name: vault}
stringData: {made: {{ $made }}, fixed: chart` + marker + `}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-{{ .Release.Revision }}, annotations: {helm.sh/resource-policy: keep}}
data:
  all: {{ list .Values.file .Values.flag .Values.secret .Values.env .Values.encrypted $made $found "chart` + marker + `" | join " " }}
`

// printer is the fields of a pod that prints the secrets of two of vault's revisions and of a stranger's Secret, and
// then goes on. It prints them as they are, in base64, and across each place where Kubernetes cuts a line.
func printer(then string, fields ...string) string {
	script := `all="$(cat /old/all /new/all 2>/dev/null | xargs) $STRANGER"; echo "got $all"; ` +
		`for one in $all; do printf %s $one | base64; printf "%16378s%s\n" . $one; done; ` +
		`for one in $all; do printf "%s%4088s" $one . >/dev/termination-log; done; echo "got $all"; ` + then
	return app(script, append(fields, `volumeMounts: [{name: old, mountPath: /old}, {name: new, mountPath: /new}]`,
		`env: [{name: STRANGER, valueFrom: {secretKeyRef: {name: stranger, key: password}}}]`)...) +
		", volumes: [{name: old, configMap: {name: vault-1}}, {name: new, configMap: {name: vault-2, optional: true}}]"
}

// leakers fail each in another step.
var leakers = map[string]string{
	"pre":     hook(beforeAll, once, never, printer("exit 1")),
	"deleted": hook(beforeAll, once, "restartPolicy: OnFailure", printer("exit 1")),
	"post": strings.Replace(hook("post-install", once, never, printer("exit 1")),
		"annotations: {", "annotations: {helm.sh/hook-output-log-policy: hook-failed, ", 1),
	"tested":  hook("test", once, never, printer("exit 1")),
	"crashes": deployment(printer("exit 1", "readinessProbe: {tcpSocket: {port: 1}}")),
	"unready": deployment(printer(sleeps, probe("readiness", "echo probed $(cat /old/all /new/all) $STRANGER; false"))),
	"soaked":  deployment(printer("sleep 8; exit 1")),
}

// TestNoPlantedSecretIsAnywhere is the oracle for masking. It plants a secret in every source, rotates them all, has
// every step that runs a pod fail while that prints them, and searches all that helmflow has written.
func TestNoPlantedSecretIsAnywhere(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"local", "shared"} {
		t.Run(mode, func(t *testing.T) { plantSecrets(newEnv(t), mode == "shared").search() })
	}
}

type plantation struct {
	*harness.Env
	job      *harness.Env
	temporal client.Client
	workers  []*harness.Worker
	receiver *testreceiver.Server
	// said has all that commands have printed.
	said strings.Builder
}

func (p *plantation) run(args ...string) harness.Result {
	result := p.job.Run(args...)
	p.said.WriteString(result.Stderr + result.Stdout)
	return result
}

func plantSecrets(e *harness.Env, shared bool) *plantation {
	p := &plantation{Env: e, job: e, receiver: testreceiver.Start(e.T)}
	cluster := e.Context()
	if shared {
		e.Check(temporal.AddNamespace(e.Namespace, false))
		p.job = e.Shared(temporal).With("TEMPORAL_NAMESPACE="+e.Namespace, "HELMFLOW_CLUSTER="+cluster)
		for range 2 {
			p.workers = append(p.workers, p.job.With("KUBECONFIG="+e.Proxy.Kubeconfig).Serve("worker", "--cluster", cluster, "--namespace", e.Namespace, "--log-level=debug"))
		}
		var err error
		p.temporal, err = client.NewClientFromExisting(temporal.Client(), client.Options{Namespace: e.Namespace})
		e.Check(err)
	} else {
		p.temporal = e.LocalTemporal()
	}
	identity, err := age.GenerateX25519Identity()
	e.Check(err)
	p.job = p.job.With("HELMFLOW_ENVIRONMENT=production", "SOPS_AGE_KEY="+identity.String(), "PATH="+filepath.Dir(testtool.Path(e.T, "sops")),
		"GITHUB_ACTIONS=true", "GITHUB_STEP_SUMMARY="+filepath.Join(e.Dir, "summary.md"), "HOOK="+p.receiver.URL+"/hook", "KEY="+testreceiver.Key)
	for _, name := range []string{"stranger", "looked-up"} {
		e.Kubectl("create", "secret", "generic", name, "--from-literal=password="+name+marker)
	}
	e.Chart("vault", vault)
	for name, template := range leakers {
		e.Chart(name, template)
	}
	e.Write("check.yaml", "{apiVersion: batch/v1, kind: Job, metadata: {name: check}, spec: {backoffLimit: 0, template: {spec: {restartPolicy: OnFailure, "+printer("exit 1")+"}}}}")
	deploy := func(age, rollout, releases string) harness.Result {
		e.Kubectl("delete", "secret", "source", "--ignore-not-found")
		e.Kubectl("create", "secret", "generic", "source", "--from-literal=password="+age+"secret"+marker)
		e.Write("values.yaml", "file: "+age+"file"+marker)
		e.Write("secrets.yaml", "encrypted: "+age+"sops"+marker)
		e.Tool("sops", "encrypt", "--in-place", "--age", identity.Recipient().String(), "secrets.yaml").Exits(0)
		e.Stack(`notify: [{webhook: {urlEnv: HOOK, secretEnv: KEY}}]
checks: {prints: {job: check.yaml}}
defaults: {timeout: 40s}
environments: {production: {` + rollout + `clusters: [{name: ` + cluster + `}]}}
releases:
  - name: vault
    chart: ./vault
    values: [values.yaml, secrets.yaml]
    valuesFrom: [{secret: source, key: password, targetPath: secret}, {env: TOKEN, targetPath: env}]
` + releases)
		p.job = p.job.With("TOKEN=" + age + "env" + marker)
		return p.run("deploy", "--set=vault:flag="+age+"flag"+marker, "--junit", age+".xml", "-o", "json")
	}
	deploy("old", "", "").Exits(0)

	releases := ""
	for name := range leakers {
		fields := map[string]string{"tested": ", test: true", "soaked": ", soak: {for: 1m}"}[name]
		releases += fmt.Sprintf("  - {name: %s, chart: ./%[1]s, needs: [vault]%s}\n", name, fields)
	}
	failed := deploy("new", "", releases).Exits(1)
	for name := range leakers {
		require.Contains(e.T, failed.Release(name).Message, "got [redacted] [redacted]", name)
		p.run("logs", e.Namespace+"/"+name).Says("got [redacted] [redacted]")
		p.run("status", e.Namespace+"/"+name)
	}
	p.run("status", failed.Status().ID)
	p.run("list", "-o", "json")
	// The check runs beside another release than the one that holds the secrets.
	e.Chart("first", "")
	checked := deploy("new", "rollout: {soak: {for: 1s, checks: [prints]}}, ", "  - {name: a, chart: ./first}")
	checked.Exits(1).Says("the check prints has failed", "got [redacted] [redacted]")
	return p
}

func (p *plantation) search() {
	p.Eventually("the last failure is told", func() bool { return strings.Count(p.receiver.Kinds("webhook"), "failed") == 2 })
	places := map[string]string{
		"what commands print": p.said.String(),
		"Temporal":            string(p.DumpTemporal(p.temporal)),
		"the webhook":         fmt.Sprint(p.receiver.Got("webhook")),
		"the Leases":          p.Kubectl("get", "leases", "-o", "yaml"),
		"the records' marks":  p.Kubectl("get", "secrets", "-l", "owner=helm", "-o", "jsonpath={..metadata}"),
	}
	for i, worker := range p.workers {
		places[fmt.Sprint("worker ", i)] = worker.Output() + worker.Metrics()
	}
	for name := range leakers {
		places["the history of "+name] = p.Helm("history", name)
	}
	for _, name := range []string{"summary.md", "old.xml", "new.xml"} {
		content, err := os.ReadFile(filepath.Join(p.Dir, name))
		p.Check(err)
		places[name] = string(content)
	}
	for place, text := range places {
		// Half a secret is a leak too.
		for _, half := range []string{marker[:6], marker[6:] + "  ", marker[6:] + "\n"} {
			assert.NotContains(p.T, text, half, place)
		}
		assert.Empty(p.T, string(harness.FindMarker([]byte(text))), place)
	}
}

func TestAHookThatPrintsTheOldPasswordIsMaskedWhileItRuns(t *testing.T) {
	e := newEnv(t)
	e.Chart("db", `{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, data: {PASSWORD: {{ .Values.password }} }}
`+hook("pre-upgrade", once, never, app("echo logging in with $PASSWORD; "+sleeps, "envFrom: [{configMapRef: {name: db}}]")))
	e.Must("upgrade", "--install", "db", "./db", "--set", "password=old"+marker)
	e.Start("upgrade", "db", "./db", "--set", "password=new"+marker)
	e.AwaitRunning("job-name=db-migrate")
	require.Equal(t, "[redacted]", e.NewMachine().Start("logs", e.Namespace+"/db", "--follow").Await(`logging in with (\S+)\n`))
}
