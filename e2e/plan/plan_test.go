package plan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

func TestPlanShowsAnUpgradeInEveryFormatAndWritesNothing(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack(`releases:
  - {name: web, chart: ./app, needs: [db], test: true, values: [{extra: true, migration: {enabled: true}, test: {enabled: true}}]}
  - {name: db, chart: ./app}`)
	e.Must("deploy")
	e.Must("plan", "--exit-code").Says("Plan: 2 unchanged")
	writes := len(e.Writes())

	e.Write("change.yaml", "extra: false\nmessage: \"a\\n```\\n# @someone\"\n")
	change := []string{"plan", "--values", "web:change.yaml"}
	ask(e, change...).want(e, "db:nothing web:upgrade", "update ConfigMap/web", "update Deployment/web", "delete ConfigMap/web-extra")
	text := e.Run(append(change, "--exit-code")...).Exits(5).
		Says("web: upgrade, app-", "-   message: hello", "hook pre-upgrade Job/web-migrate", "hook test Pod/web-test", "1 to upgrade, 1 unchanged").NeverSays("\x1b")
	t.Log(text.Stdout)
	markdown := e.Must(append(change, "-o", "markdown")...).Says("## `Plan for "+e.Namespace, "@someone").Stdout
	inBlock := false
	for line := range strings.Lines(markdown) {
		if strings.HasPrefix(strings.TrimLeft(line[:min(len(line), 4)], " "), "`") {
			inBlock = !inBlock
		} else if strings.Contains(line, "@someone") && !inBlock {
			t.Errorf("a value broke out of its block:\n%s", markdown)
		}
	}
	if got := e.Writes()[writes:]; len(got) > 0 {
		t.Errorf("plan wrote %v", got)
	}
}

func TestPlanDoesNotWaitForARunThatHoldsTheLock(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Stack(`releases: [{name: web, chart: ./app, values: [{migration: {enabled: true, outcome: hold}}]}]`)
	deploy := e.Start("deploy")
	e.AwaitRunning("hook=web-migrate")
	e.NewMachine().Must("plan").Says("web: repair", "run "+deploy.RunID()+" holds the lock")
	ask(e.NewMachine(), "drift").want(e, "web:skipped")
	e.Finish("hook=web-migrate", true)
	deploy.Wait().Exits(0)
	e.WantHistory("web", "1:deployed")
}

const secretive = `apiVersion: v1
kind: Secret
metadata: {name: vault}
stringData: {password: {{ .Values.password | quote }}, steady: steady-in-the-chart}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  level: {{ .Values.level }}
  url: postgres://app:{{ .Values.password }}@db
  {{- with .Values.token }}
  token: {{ . }}
  encoded: {{ b64enc . }}
  {{- end }}
`

var secrets = []string{"first-pass", "second-pass", "retired-token", "cmV0aXJlZC10b2tlbg", "steady-in-the-chart", "c3RlYWR5", "Zmlyc3QtcGFz", "c2Vjb25kLXBhc3"}

func TestDiffsMaskNewOldAndRetiredSecrets(t *testing.T) {
	t.Parallel()
	for name, install := range map[string]func(*harness.Env){
		"installed by helmflow": func(e *harness.Env) { e.With("PASSWORD=first-pass").Must("deploy") },
		"installed by Helm": func(e *harness.Env) {
			e.Helm("install", "web", "./secretive", "--set", "level=info,password=first-pass,token=retired-token")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Chart("secretive", secretive)
			e.Kubectl("create", "secret", "generic", "source", "--from-literal=token=retired-token")
			const release = "releases: [{name: web, chart: ./secretive, values: [{level: %s}], valuesFrom: [{env: PASSWORD, targetPath: password}%s]}]"
			e.Stack(fmt.Sprintf(release, "info", ", {secret: source, key: token, targetPath: token}"))
			install(e)

			e.Stack(fmt.Sprintf(release, "debug", ""))
			e = e.With("PASSWORD=second-pass")
			t.Log(e.Must("plan").NeverSays(secrets...).
				Says("-   level: info", "+   level: debug", "-   token: '[redacted]'", "password: '[redacted] (changed)'", "steady: '[redacted]'", "postgres://app:[redacted]@db").Stdout)
			e.Must("plan", "-o", "json").NeverSays(secrets...)

			e.Kubectl("patch", "configmap", "settings", "-p", `{"data":{"url":"second-pass","level":"edited"}}`)
			e.Kubectl("patch", "secret", "vault", "-p", `{"stringData":{"password":"second-pass"}}`)
			t.Log(e.Must("drift").NeverSays(secrets...).Says("/data/password, changed by kubectl-patch", "/data/url").Stdout)
		})
	}
}

func TestDestructiveDeletionsStandOut(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	const claim = "---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: %s}\nspec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}\n"
	e.Chart("store", crd(e, "")+fmt.Sprintf(claim, "data")+fmt.Sprintf(claim, "kept, annotations: {helm.sh/resource-policy: keep}")+
		"---\napiVersion: v1\nkind: Namespace\nmetadata: {name: "+e.Namespace+"-own}\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: plain}\n")
	e.Stack(`releases: [{name: store, chart: ./store, wait: false}]`)
	e.Must("deploy")
	check := func(args ...string) {
		t.Helper()
		e.Must(args...).Says("3 destructive deletions", "DESTRUCTIVE: delete PersistentVolumeClaim "+e.Namespace+"/data", "DESTRUCTIVE: delete Namespace",
			"DESTRUCTIVE: delete CustomResourceDefinition", "delete ConfigMap", "PersistentVolumeClaim/kept stays").
			NeverSays(e.Namespace+"/kept", "DESTRUCTIVE: delete ConfigMap")
	}
	e.Chart("store", "")
	check("plan", "-o", "markdown")
	e.Stack(`releases: [{name: store, state: absent}]`)
	check("plan")
}

func TestPlanFailsForWhatTheClusterWillRefuse(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	const configMap = "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\n"
	e.Chart("web", fmt.Sprintf(configMap, "frozen")+"immutable: true\ndata: {a: old}\n")
	e.Stack(`releases: [{name: web, chart: ./web}]`)
	e.Must("deploy")
	apply(e, fmt.Sprintf(configMap, "taken")+fmt.Sprintf(`---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [banned]}]}
  validations: [{expression: "false", message: the policy says no}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, e.Namespace))
	e.Eventually("the policy is in force", func() bool {
		return e.Tool("kubectl", "create", "configmap", "banned", "-n", e.Namespace, "--dry-run=server").Code != 0
	})
	e.Chart("web", fmt.Sprintf(configMap, "frozen")+"immutable: true\ndata: {a: new}\n"+fmt.Sprintf(configMap, "taken")+fmt.Sprintf(configMap, "banned"))
	e.Stack(`releases: [{name: web, chart: ./web}, {name: homeless, namespace: nowhere, chart: ./app}]`)
	t.Log(e.Run("plan").Exits(1).Says("2 will fail", "field is immutable", "the policy says no", "belongs to no Helm release", "the namespace nowhere does not exist", "+   a: new").Stdout)

	e.Chart("new", fmt.Sprintf(configMap, "a, namespace: monitoring")+failingHook+`---
{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: nobody, containers: [{name: a, image: a}]}}`)
	e.Write("new/crds/widgets.yaml", crd(e, "size: {type: nmber}"))
	e.Stack(`releases: [{name: new, chart: ./new}]`)
	e.Run("plan").Exits(1).Says(`"monitoring" not found`, `"nobody" not found`, "not a key", "nmber").NeverSays("unless")

	e.Stack(`releases: [{name: web, chart: ./web}, {name: homeless, namespace: nowhere, chart: ./app}]`)
	e.Chart("web", `{{ fail "no good" }}`)
	e.Run("plan", "--exit-code").Exits(1).Says("no good", "homeless: install")
}

func TestPlanWarnsWhereCRDsDifferFromTheChart(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("op", "apiVersion: "+group(e)+"/v1\nkind: Widget\nmetadata: {name: one}\n")
	e.Write("op/crds/widgets.yaml", crd(e, ""))
	e.Stack(`releases: [{name: op, chart: ./op}]`)
	definition := "CustomResourceDefinition/widgets." + group(e)
	ask(e, "plan").want(e, "op:install", "create "+definition, "create Widget/one")
	e.Must("deploy")
	e.Must("plan").NeverSays("warning")

	e.Write("op/crds/widgets.yaml", crd(e, "size: {type: integer}"))
	e.Must("plan").Says("differs from the chart's crds/", "crds: update").NeverSays("update CustomResourceDefinition")
	e.Stack(`releases: [{name: op, chart: ./op, crds: update}]`)
	ask(e, "plan").want(e, "op:upgrade", "update "+definition)
	e.Stack(`releases: [{name: op, chart: ./op}]`)
	e.Must("deploy")
	e.Must("plan").Says("1 unchanged", "differs from the chart's crds/")
}

func TestPlanWorksOnAnEmptyCluster(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Check(os.CopyFS(filepath.Join(e.Dir, "shop"), os.DirFS(filepath.Join(harness.Root(), "examples", "shop"))))
	planned := ask(e, "plan", "-f", "shop/helmflow.yaml")
	planned.want(e, "operator:install database:unverified api:install frontend:install", planned.objects()...)
	if namespaces := slices.DeleteFunc(planned.objects(), func(o string) bool { return !strings.Contains(o, "Namespace/") }); len(namespaces) != 2 {
		t.Errorf("want shop and shop-system created once each, got %q", namespaces)
	}
	t.Log(e.Must("plan", "-f", "shop/helmflow.yaml").Says("does not serve BackupSchedule yet").NeverSays("warning").Stdout)
	if got := e.Writes(); len(got) > 0 {
		t.Errorf("plan wrote %v", got)
	}
	if got := e.Cluster.Audit(testcluster.AuditFilter{User: e.User.Name, Resource: "leases", Verb: "create"}); len(got) > 0 {
		t.Errorf("plan asked for a lock: %v", got)
	}
}

func TestAReleaseThatAwaitsADependencysSecretIsUnverified(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("looker", `{{ $_ := required "the Secret is missing" (lookup "v1" "Secret" .Release.Namespace "made").data }}`)
	e.Stack(`releases:
  - {name: db, chart: ./app}
  - {name: reader, chart: ./app, needs: [db], valuesFrom: [{secret: made, key: k, targetPath: message}]}
  - {name: looker, chart: ./looker, needs: [db]}`)
	ask(e, "plan").want(e, "db:install reader:unverified looker:unverified", "create ConfigMap/db", "create Deployment/db")
	e.Must("deploy", "-l", "name=db")
	t.Log(e.Run("plan").Exits(1).Says("none brings what it lacks", "the Secret is missing").Stdout)
}

func TestAUserWhoMayOnlyReadGetsATruePlanAndNoFalseDrift(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Chart("web", quirks)
	e.Stack(`releases: [{name: web, chart: ./web}]`)
	e.Must("deploy")
	apply(e, `{"apiVersion": "v1", "kind": "List", "items": [
{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "reader"}},
{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "reader"}, "rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]},
{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "reader"},
 "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"}, "subjects": [{"kind": "ServiceAccount", "name": "reader"}]}]}`)
	token, err := e.Cluster.ServiceAccountToken(t.Context(), e.Namespace, "reader")
	e.Check(err)
	kubeconfig, err := e.Cluster.KubeconfigFor(token, "reader")
	e.Check(err)
	reader := e.With("KUBECONFIG=" + kubeconfig)
	ask(reader, "drift").want(e, "web:in-sync")
	planned := ask(reader, "plan", "--set", "web:level=debug")
	planned.want(e, "web:upgrade", "update ConfigMap/web")
	if warnings := planned[0].Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "may not write") {
		t.Errorf("want one warning that there was no dry run, got %q", warnings)
	}
}
