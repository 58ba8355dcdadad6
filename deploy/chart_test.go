package deploy_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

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

// render lints the chart, and returns its objects' names and the worker's pod.
func render(t *testing.T, values string) (names []string, worker pod) {
	t.Helper()
	set := "--set=" + required + "," + values
	if out, err := helm(t, "lint", "--strict", "chart", set); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	out, err := helm(t, "template", "w", "chart", set)
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for document := range strings.SplitSeq(out, "\n---\n") {
		var o object
		if err := yaml.Unmarshal([]byte(document), &o); err != nil {
			t.Fatalf("%v in %s", err, document)
		}
		if names = append(names, o.Kind+" "+o.Metadata.Namespace+"/"+o.Metadata.Name); o.Kind == "Deployment" {
			worker = o.Spec.Template.Spec
		}
	}
	return names, worker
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
