package deploy_test

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

const (
	required    = "cluster=eu,image.repository=example.com:5000/helmflow,image.tag=v1,temporal.address=temporal:7233"
	clusterWide = "rbac.clusterWide=true"
	confined    = "rbac.namespaces={shop,blog}"
	secured     = "temporal.apiKey.secret=key,temporal.tls.enabled=true,temporal.tls.serverName=t,temporal.tls.ca.secret=ca,temporal.tls.clientSecret=client"
)

type object struct {
	Kind     string
	Metadata struct{ Name, Namespace string }
	Spec     struct{ Template struct{ Spec pod } }
	Data     map[string]string
	Rules    []rule
	RoleRef  struct{ Kind, Name string } `yaml:"roleRef"`
	Subjects []struct{ Kind, Name, Namespace string }
}

type rule struct {
	Resources, Verbs []string
	Names            []string `yaml:"resourceNames"`
}

type pod struct {
	Containers []struct {
		Args   []string
		Env    []struct{ Name, Value string }
		Mounts []struct {
			Name string
			Path string `yaml:"mountPath"`
		} `yaml:"volumeMounts"`
	}
	Volumes []struct {
		Name      string
		ConfigMap struct{ Name string } `yaml:"configMap"`
		Projected struct {
			Sources []struct {
				Secret struct {
					Name  string
					Items []struct{ Key, Path string }
				}
			}
		}
	}
}

func helm(t *testing.T, args ...string) (string, error) {
	t.Helper()
	out, err := exec.Command(testtool.Path(t, "helm3"), append(args, "--namespace=ops")...).CombinedOutput()
	return string(out), err
}

// objects lints the chart, and returns its objects by "KIND NAMESPACE/NAME".
func objects(t *testing.T, flags ...string) map[string]object {
	t.Helper()
	flags = append([]string{"chart", "--set=" + required}, flags...)
	if out, err := helm(t, append([]string{"lint", "--strict"}, flags...)...); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	out, err := helm(t, append([]string{"template", "w"}, flags...)...)
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	all := map[string]object{}
	for document := range strings.SplitSeq(out, "\n---\n") {
		var o object
		if err := yaml.Unmarshal([]byte(document), &o); err != nil {
			t.Fatalf("%v in %s", err, document)
		}
		name := o.Kind + " " + o.Metadata.Namespace + "/" + o.Metadata.Name
		require.NotContains(t, all, name)
		all[name] = o
	}
	return all
}

// render returns the objects' names and the worker's pod.
func render(t *testing.T, values string) (names []string, worker pod) {
	t.Helper()
	all := objects(t, "--set="+values)
	return slices.Collect(maps.Keys(all)), all["Deployment ops/w"].Spec.Template.Spec
}

func sameSet(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestTheWorkersRightsAndItsConfinementAgree(t *testing.T) {
	always := []string{"Deployment ops/w", "ServiceAccount ops/w", "PodDisruptionBudget ops/w", "Service ops/w-metrics", "Role ops/w-bundles", "RoleBinding ops/w-bundles"}
	args := []string{"worker", "--cluster=eu", "--namespace=ops", "--listen=:9090", "--cache-dir=/var/cache/helmflow", "--log-format=json", "--log-level=info"}

	names, worker := render(t, clusterWide)
	sameSet(t, names, append(always, "ClusterRoleBinding /ops:w:cluster-admin")...)
	sameSet(t, worker.Containers[0].Args, args...)

	names, worker = render(t, confined)
	sameSet(t, names, append(always, "RoleBinding shop/ops:w:cluster-admin", "RoleBinding blog/ops:w:cluster-admin")...)
	sameSet(t, worker.Containers[0].Args, append(args, "--allowed-namespaces=shop,blog")...)
}

func TestTemporalsSettingsNameFilesThatAreMounted(t *testing.T) {
	_, worker := render(t, confined+","+secured)
	container, mounts, files := worker.Containers[0], map[string]string{}, map[string]string{}
	for _, mount := range container.Mounts {
		mounts[mount.Name] = mount.Path
	}
	for _, volume := range worker.Volumes {
		for _, source := range volume.Projected.Sources {
			for _, item := range source.Secret.Items {
				files[mounts[volume.Name]+"/"+item.Path] = source.Secret.Name + ":" + item.Key
			}
		}
	}
	var settings []string
	for _, variable := range container.Env {
		if strings.HasSuffix(variable.Name, "_PATH") {
			variable.Value = files[variable.Value]
		}
		if name, ok := strings.CutPrefix(variable.Name, "TEMPORAL_"); ok {
			settings = append(settings, name+"="+variable.Value)
		}
	}
	sameSet(t, settings, "ADDRESS=temporal:7233", "NAMESPACE=default", "API_KEY=", "TLS=true", "TLS_SERVER_NAME=t",
		"TLS_SERVER_CA_CERT_PATH=ca:ca.crt", "TLS_CLIENT_CERT_PATH=client:tls.crt", "TLS_CLIENT_KEY_PATH=client:tls.key")
}

func TestBadValuesAreRefusedByName(t *testing.T) {
	for values, name := range map[string]string{
		"cluster=":                          "/cluster",
		"image.repository=":                 "/image/repository",
		"image.repository=helmflow:v1":      "/image/repository",
		"image.tag=":                        "set image.tag or image.digest",
		"temporal.address=https://temporal": "/temporal/address",
		"temporal.apiKey.value=literal":     "'value' not allowed",
		"replicaCount=3":                    "'replicaCount' not allowed",
		"storageDriver=sql":                 "/storageDriver",
		"rbac.namespaces={Shop}":            "/rbac/namespaces/0",
		"rbac.clusterWide=false":            "set either",
		confined:                            "set either",
	} {
		if out, err := helm(t, "template", "w", "chart", "--set="+required+","+clusterWide, "--set="+values); err == nil || !strings.Contains(out, name) {
			t.Errorf("%s: want an error with %q, got %v: %.300s", values, name, err, out)
		}
	}
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// withPolicy returns the flag for a policy with a job for each "NAME, FIELDS".
func withPolicy(t *testing.T, jobs ...string) string {
	t.Helper()
	const oidc = "{issuer: https://gitlab.com, audience: helmflow-eu, claims: {project_id: 123456789, ref: '1.10', ref_protected: true}}"
	values := "policy:\n  approvals: [{stacks: [shop], count: 2}]\n  identities:\n"
	for _, job := range jobs {
		values += "    - {may: [deploy], oidc: " + oidc + ", name: " + job + "}\n"
	}
	return "--values=" + write(t, "values.yaml", values)
}

// rights returns what is bound to the worker's account: "NAMESPACE: ROLE" for a ClusterRole, and a Role's rules in its place.
func rights(t *testing.T, all map[string]object) (granted []string) {
	t.Helper()
	for _, binding := range all {
		if !strings.HasSuffix(binding.Kind, "Binding") {
			continue
		}
		require.Equal(t, []struct{ Kind, Name, Namespace string }{{"ServiceAccount", "w", "ops"}}, binding.Subjects)
		namespace, role := binding.Metadata.Namespace, binding.RoleRef
		if role.Kind == "ClusterRole" {
			granted = append(granted, namespace+": "+role.Name)
		}
		for _, r := range all[role.Kind+" "+namespace+"/"+role.Name].Rules {
			granted = append(granted, namespace+": "+strings.Join(slices.Concat(r.Verbs, r.Resources, r.Names), " "))
		}
	}
	return granted
}

const (
	ownSecrets = "ops: get list create update patch delete secrets"
	tenant     = "shop, stacks: [shop], as: {serviceAccount: shop/deployer}"
)

func TestTheWorkerIsGivenAPolicyThatItCanRead(t *testing.T) {
	all := objects(t, withPolicy(t, tenant))
	worker, files := all["Deployment ops/w"].Spec.Template.Spec, map[string]string{}
	for _, volume := range worker.Volumes {
		for _, mount := range worker.Containers[0].Mounts {
			for key, content := range all["ConfigMap ops/"+volume.ConfigMap.Name].Data {
				if mount.Name == volume.Name {
					files[mount.Path+"/"+key] = content
				}
			}
		}
	}
	const path = "/etc/helmflow/policy/policy.yaml"
	require.Contains(t, worker.Containers[0].Args, "--policy="+path)
	read, err := stackfile.ReadPolicy(write(t, "policy.yaml", files[path]))
	require.NoError(t, err)
	claims := map[string]string{"project_id": "123456789", "ref": "1.10", "ref_protected": "true"}
	require.Equal(t, &policy.Policy{
		Identities: []policy.Identity{{
			Name: "shop", May: []policy.Right{policy.Deploy}, Stacks: []string{"shop"}, As: "shop/deployer",
			OIDC: &policy.OIDC{Issuer: "https://gitlab.com", Audience: "helmflow-eu", Claims: claims},
		}},
		Approvals: []policy.Approval{{Stacks: []string{"shop"}, Count: 2}},
	}, read)
}

func TestAPolicyOfNobodyIsStillAPolicy(t *testing.T) {
	all := objects(t, `--set-json=policy.identities=[]`)
	require.Contains(t, all["Deployment ops/w"].Spec.Template.Spec.Containers[0].Args, "--policy=/etc/helmflow/policy/policy.yaml")
	sameSet(t, rights(t, all), ownSecrets)
}

func TestTheWorkerMayImpersonateOnlyTheAccountsThatThePolicyNames(t *testing.T) {
	all := objects(t, withPolicy(t, tenant,
		"again, as: {serviceAccount: shop/deployer}", "reader, as: {serviceAccount: shop/viewer}", "bank, as: {serviceAccount: bank/ci}"))
	sameSet(t, rights(t, all), ownSecrets, "shop: impersonate serviceaccounts deployer viewer", "bank: impersonate serviceaccounts ci")
}

func TestTheWorkerHasARoleOnlyIfSomeIdentityActsAsIt(t *testing.T) {
	const impersonates = "shop: impersonate serviceaccounts deployer"
	for _, rbac := range []string{clusterWide, confined} {
		sameSet(t, rights(t, objects(t, withPolicy(t, tenant), "--set="+rbac)), ownSecrets, impersonates)
	}
	mixed := withPolicy(t, tenant, "admin")
	sameSet(t, rights(t, objects(t, mixed, "--set="+clusterWide)), ownSecrets, impersonates, ": cluster-admin")
	out, err := helm(t, "template", "w", "chart", "--set="+required, mixed)
	require.Error(t, err)
	require.Contains(t, out, "set either")
}

// The worker would refuse these too, but only once the chart had changed the roles.
func TestAMistypedAccountGrantsNothing(t *testing.T) {
	for _, account := range []string{
		"as: {serviceAccount: deployer}", "as: {serviceAccount: shop/}", "as: {serviceaccount: shop/deployer}", "as: {}", "serviceAccount: a/b",
	} {
		out, err := helm(t, "template", "w", "chart", "--set="+required+","+clusterWide, withPolicy(t, "shop, "+account))
		require.Error(t, err, account)
		require.Contains(t, out, "/policy/identities/0", account)
	}
}

func TestTheNotesSayWhatNoPolicyMeans(t *testing.T) {
	// Helm shows notes only with a cluster, so a copy of the chart has them in a manifest.
	chart := t.TempDir()
	require.NoError(t, os.CopyFS(chart, os.DirFS("chart")))
	const manifest = `notes: {{ include (print .Template.BasePath "/NOTES.txt") . | quote }}`
	require.NoError(t, os.WriteFile(filepath.Join(chart, "templates", "notes.yaml"), []byte(manifest), 0o600))
	notes := func(flag string) string {
		out, err := helm(t, "template", "w", chart, "--show-only=templates/notes.yaml", "--set="+required, flag)
		require.NoError(t, err, out)
		return out
	}
	require.Contains(t, notes("--set="+clusterWide), "no policy. Whoever can write to the Temporal namespace default has all of their rights")
	guarded := notes(withPolicy(t, tenant))
	require.Contains(t, guarded, "helmflow worker-key --cluster eu --namespace ops")
	require.NotContains(t, guarded, "no policy")
}
