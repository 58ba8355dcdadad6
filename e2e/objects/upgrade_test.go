package objects_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"helm.sh/helm/v3/pkg/storage/driver"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
)

const blankKey = "ingress: [{from: [{namespaceSelector: {matchLabels: {a: null}}}]}]"

func TestANullInASelectorIsNoDrift(t *testing.T) {
	l := newLab(t)
	l.deploy(object("networking.k8s.io/v1", "NetworkPolicy", "p", "spec: {podSelector: {}, "+blankKey+"}"))
	l.Must("drift", "--exit-code")
}

func TestAPlanDoesNotJudgeAnObjectByTheCRDThatItReplaces(t *testing.T) {
	l := newLab(t)
	with := func(fields string) string {
		return strings.Replace(crd("", "", ""), "x-kubernetes-preserve-unknown-fields: true", "properties: {spec: {type: object, properties: {"+fields+"}}}", 1)
	}
	l.deploy(with("a: {type: integer}"))
	l.deploy(with("a: {type: integer}"), widget("w", "spec: {a: 1}"))
	l.holds(with("a: {type: integer}, b: {type: integer}"), widget("w", "spec: {a: 1, b: 2}")).Must("plan").Says("b: 2").NeverSays("unknown field")
}

// Each case deploys its objects in turn. A step that starts with "kubectl" is an edit in between.
func TestAnUpgradeEndsWithWhatTheChartSets(t *testing.T) {
	const repeatedKey, unknownField = "one of two variables of a name goes", "an unknown field is beside another's variable"
	const podSpec, container = ".spec.template.spec", ".spec.template.spec.containers[0]"
	policy := func(rules string) string {
		return object("networking.k8s.io/v1", "NetworkPolicy", "p", "spec: {podSelector: {}, "+rules+"}")
	}
	set := func(strategy string) string { return workload("StatefulSet", strategy, pod(image, "", "")) }
	dns := service("ports: [{name: tcp, port: 53}, {name: udp, port: 53, protocol: UDP}]")
	role := object("rbac.authorization.k8s.io/v1", "Role", "r", "rules: []")
	for name, c := range map[string]struct {
		steps              []string
		object, path, want string
	}{
		"a port gains UDP":          {[]string{service("ports: [{name: tcp, port: 53}]"), dns}, "service/s", ".spec.ports[*].protocol", "TCP UDP"},
		"a port loses TCP":          {[]string{dns, service("ports: [{name: udp, port: 53, protocol: UDP}]")}, "service/s", ".spec.ports[*].name", "udp"},
		"a key leaves stringData":   {[]string{secret("s", "stringData: {a: x, b: x}"), secret("s", "stringData: {a: x}")}, "secret/s", ".data", `{"a":"eA=="}`},
		"a key moves to stringData": {[]string{secret("s", "data: {a: eA==}"), secret("s", "stringData: {a: z}")}, "secret/s", ".data", `{"a":"eg=="}`},
		"a null in data":            {[]string{configMap("c", "data: {a: x, b: null}"), configMap("c", "data: {a: z, b: null}")}, "cm/c", ".data", `{"a":"z","b":""}`},
		"the chart's last key leaves a Secret that a controller uses": {
			[]string{secret("s", "data: {a: eA==}"), `kubectl patch secret/s --field-manager=operator -p {"data":{"key":"eA=="}}`, secret("s", "")}, "secret/s", ".data", `{"key":"eA=="}`,
		},
		"the map is left null instead": {
			[]string{configMap("c", "data: {a: x}"), `kubectl patch cm/c -p {"data":{"b":"x"}}`, configMap("c", "data: null")}, "cm/c", ".data", `{"b":"x"}`,
		},
		"a selector's key is null": {
			[]string{policy(blankKey), policy(blankKey+", policyTypes: [Ingress]") + "\n---\n" + plain}, "netpol/p", ".spec.ingress[0].from[0]", `{"namespaceSelector":{"matchLabels":{"a":""}}}`,
		},
		"a node selector gains a null": {
			[]string{deployment("replicas: 0", "", ""), deployment("replicas: 0", "", "nodeSelector: {infra: null}")}, "deploy/w", podSpec + ".nodeSelector", `{"infra":""}`,
		},
		"a dashboard has scaled it": {
			[]string{deployment("replicas: 2", "", ""), `kubectl patch deploy/w --field-manager=dashboard --subresource=scale --type=merge -p {"spec":{"replicas":1}}`, deployment("replicas: 2", "args: [a]", "")},
			"deploy/w", ".spec.replicas", "2",
		},
		"a policy gains egress":          {[]string{policy(""), policy("egress: [{}]")}, "netpol/p", ".spec.policyTypes[*]", "Ingress Egress"},
		"a strategy becomes OnDelete":    {[]string{set(""), set("updateStrategy: {type: OnDelete}")}, "sts/w", ".spec.updateStrategy", `{"type":"OnDelete"}`},
		"the service account is dropped": {[]string{deployment("replicas: 0", "", "serviceAccountName: x"), deployment("replicas: 0", "", "")}, "deploy/w", podSpec + ".serviceAccountName", ""},
		"the tag becomes latest": {
			[]string{deployment("", "", ""), workload("Deployment", "", pod("registry.example.com/app:latest", "", ""))}, "deploy/w", container + ".imagePullPolicy", "Always",
		},
		repeatedKey: {
			[]string{deployment("", "env: [{name: A, value: a}, {name: B, value: b}, {name: A, value: c}]", ""), deployment("", "env: [{name: A, value: a}, {name: B, value: b}]", "")},
			"deploy/w", container + ".env[*].value", "a b",
		},
		"a list item has no merge key": {
			[]string{deployment("", "", "imagePullSecrets: [{}]"), deployment("", "", "imagePullSecrets: [{name: s}]")}, "deploy/w", podSpec + ".imagePullSecrets", `[{"name":"s"}]`,
		},
		"an edit has set the other member of a union": {
			[]string{deployment("", "", ""), "kubectl set env deploy/w A=x B=x", deployment("", "env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]", "")},
			"deploy/w", container + ".env[*].value", "x",
		},
		"an edit has renumbered a port": {
			[]string{service("ports: [{name: web, port: 80}]"), `kubectl patch service/s --type=json -p [{"op":"replace","path":"/spec/ports/0/port","value":81}]`, service("ports: [{name: web, port: 80, targetPort: 1}]")},
			"service/s", ".spec.ports[*].port", "80",
		},
		unknownField: {
			[]string{deployment("nodeSelector: {a: b}", "", ""), "kubectl set env deploy/w X=1", deployment("nodeSelector: {a: c}", "args: [a]", "")}, "deploy/w", container + ".env[*].name", "X",
		},
		"the server has filled in a blank": {
			[]string{claim("c", "volumeName: ''"), `kubectl patch pvc/c --field-manager=binder -p {"spec":{"volumeName":"v"}}`, claim("c, labels: {a: b}", "volumeName: ''")}, "pvc/c", ".spec.volumeName", "v",
		},
		"a controller has filled in an empty list": {
			[]string{role, `kubectl patch role/r --field-manager=aggregator -p {"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]}`, role + "\n---\n" + plain}, "role/r", ".rules[*].verbs[*]", "get",
		},
		"a person has filled in an empty list": {
			[]string{role, `kubectl patch role/r -p {"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]}`, role + "\n---\n" + plain}, "role/r", ".rules[*].verbs[*]", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, "forceConflicts: true")
			if name == repeatedKey || name == unknownField { // Server-side apply refuses these.
				l.mode = harness.Helm3
			}
			for _, step := range c.steps {
				if edit, ok := strings.CutPrefix(step, "kubectl "); ok {
					l.Kubectl(strings.Fields(edit)...)
				} else {
					l.deploy(step)
				}
			}
			l.want(c.object, c.path, c.want)
		})
	}
}

func TestARefusedChangeDoesNotBlockTheWayBack(t *testing.T) {
	l := newLab(t, "forceConflicts: true")
	l.deploy(claim("c", ""))
	l.as("binder", "patch", "pvc/c", "-p", `{"spec":{"volumeName":"v"}}`)
	l.fails(claim("c", "volumeName: other")).Says("immutable")
	l.deploy(claim("c", ""))
	l.want("pvc/c", ".spec.volumeName", "v")
}

func TestARollbackUndoesAllThatItCan(t *testing.T) {
	l := newLab(t, "onUpgradeFailure: rollback")
	l.deploy(configMap("a", "data: {k: one}"), claim("c", ""), deployment("", "args: [good]", ""))
	bound := claim("c", "volumeName: v") // It can be set once, and a claim is never made anew.
	l.fails(configMap("a", "immutable: true, data: {k: two}"), bound, deployment("", "args: [bad]", ""), refused).Says("did not finish", "immutable")
	l.want("configmap/a", ".data.k", "one")
	l.want("deploy/w", ".spec.template.spec.containers[0].args[0]", "good")
}

func TestAnOperatorsChangeThatCannotBeUndoneFailsNoUpgrade(t *testing.T) {
	l := methodLab(t)
	l.serve(strings.Replace(crd("", "", ""), "x-kubernetes-preserve-unknown-fields: true",
		`properties: {spec: {type: object, properties: {size: {type: integer}, version: {type: integer, x-kubernetes-validations: [{rule: "self >= oldSelf"}]}}}}`, 1))
	l.deploy(widget("a", "spec: {version: 1, size: 1}"))
	l.as("operator", "patch", "widgets."+l.Namespace+".example.com", "a", "--type=merge", "-p", `{"spec":{"version":2}}`)
	l.deploy(widget("a", "spec: {version: 1, size: 2}")).Says("keeps what others have changed")
	l.want(widgets+"a", ".spec", `{"size":2,"version":2}`)
	l.fails(widget("a", "spec: {version: 0, size: 2}"))
}

func TestAServiceThatCannotStopBeingHeadlessSaysSo(t *testing.T) {
	l := newLab(t)
	l.deploy(service("clusterIP: None, ports: [{port: 80}]")).NeverSays("headless")
	l.deploy(service("ports: [{port: 80}]")).Says("Service/s stays headless")
}

func TestReplicasAreHandedOverInBothDirections(t *testing.T) {
	scaler := object("autoscaling/v2", "HorizontalPodAutoscaler", "h", "spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: w}}")
	type revision struct {
		replicas   string
		withScaler bool
	}
	for name, c := range map[string]struct {
		from, to              revision
		scales, foreignScaler bool
		want                  int
	}{
		"the autoscaler is dropped":                {from: revision{"2", true}, to: revision{"2", false}, scales: true, want: 2},
		"it is dropped for a number":               {from: revision{"", true}, to: revision{"3", false}, scales: true, want: 3},
		"it is dropped for the default":            {from: revision{"", true}, to: revision{"", false}, scales: true, want: 1},
		"it stays":                                 {from: revision{"2", true}, to: revision{"2", true}, scales: true, want: 4},
		"it stays, and the number is null":         {from: revision{"null", true}, to: revision{"null", true}, scales: true, want: 4},
		"it takes over":                            {from: revision{"3", false}, to: revision{"", true}, want: 3},
		"another's takes over":                     {from: revision{"3", false}, to: revision{"", false}, foreignScaler: true, want: 3},
		"another's stays when the chart's goes":    {from: revision{"2", true}, to: revision{"2", false}, scales: true, foreignScaler: true, want: 4},
		"another's has been deleted":               {from: revision{"2", false}, to: revision{"2", false}, scales: true, want: 2},
		"the number is dropped with no autoscaler": {from: revision{"3", false}, to: revision{"", false}, want: 1},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			deploy := func(r revision, more ...string) {
				spec := ""
				if r.replicas != "" {
					spec = "replicas: " + r.replicas
				}
				if r.withScaler {
					more = append(more, scaler)
				}
				l.deploy(append(more, deployment(spec, "", ""))...)
			}
			deploy(c.from)
			if c.foreignScaler {
				l.create(strings.Replace(scaler, "name: h", "name: theirs", 1))
			}
			if c.scales {
				l.as("kube-controller-manager", "patch", "deploy/w", "--subresource=scale", "--type=merge", "-p", `{"spec":{"replicas":4}}`)
				l.Eventually("four pods run", func() bool { return l.get("deploy/w", ".status.availableReplicas") == "4" })
			}
			before := strings.Fields(l.get("pods", ".items[*].metadata.name"))
			deploy(c.to, plain)
			l.want("deploy/w", ".spec.replicas", fmt.Sprint(c.want))
			after, stayed := l.get("pods", ".items[*].metadata.name"), 0
			for _, pod := range before {
				stayed += strings.Count(after, pod)
			}
			if stayed < min(c.want, len(before)) {
				t.Errorf("of the pods %v, too few are among %v", before, after)
			}
		})
	}
}

func TestAScalerOfAnotherMakeThatOverridesTheChartIsNamed(t *testing.T) {
	l := newLab(t)
	l.deploy(deployment("replicas: 2", "", ""))
	l.as("night-saver", "patch", "deploy/w", "--subresource=scale", "--type=merge", "-p", `{"spec":{"replicas":1}}`)
	l.deploy(deployment("replicas: 2", "", ""), plain).Says("keeps the 1 replicas that night-saver has scaled it to")
}

func TestAnAutoscalerThatOutlivesItsDroppingGoesOnGoverning(t *testing.T) {
	for name, annotation := range map[string]string{"kept": "helm.sh/resource-policy=keep", "taken over": "meta.helm.sh/release-name=other"} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.deploy(deployment("", "", ""), object("autoscaling/v2", "HorizontalPodAutoscaler", "h", "spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: w}}"))
			l.as("kube-controller-manager", "patch", "deploy/w", "--subresource=scale", "--type=merge", "-p", `{"spec":{"replicas":3}}`)
			l.Kubectl("annotate", "--overwrite", "hpa/h", annotation)
			l.deploy(deployment("", "", ""))
			l.want("deploy/w", ".spec.replicas", "3")
		})
	}
}

func TestOfTwoTemplatesForOneObjectTheLaterWins(t *testing.T) {
	for name, fields := range map[string]string{"as rendered": "", "with patches": `patches: [{target: {name: a}, patch: '[{op: add, path: /data/p, value: x}]'}]`} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, fields)
			l.Write("c/templates/z.yaml", configMap("a", "data: {by: later}"))
			l.holds(configMap("a", "data: {by: earlier, only: x}")).Must("plan").Says("ConfigMap/a is rendered more than once")
			for range 3 {
				l.Must("deploy", "--redeploy").Says("ConfigMap/a is rendered more than once")
				l.want("cm/a", ".data.by}{.data.only", "later")
			}
			l.Must("drift", "--exit-code")
		})
	}
}

func TestAnObjectIsKnownUnderAnAPIThatKubernetesHasRemoved(t *testing.T) {
	l := newLab(t)
	ingress := func(name string) string {
		return object("networking.k8s.io/v1", "Ingress", name, "spec: {defaultBackend: {service: {name: s, port: {number: 80}}}}")
	}
	l.deploy(ingress("stays"), ingress("goes"), deployment("", "", ""))
	old := l.Records("r")[0]
	old.Manifest = strings.NewReplacer("networking.k8s.io/v1", "extensions/v1beta1", "apps/v1", "extensions/v1beta1").Replace(old.Manifest)
	l.Check(driver.NewSecrets(l.Kube.CoreV1().Secrets(l.Namespace)).Update("sh.helm.release.v1.r.v1", old))
	intact := l.survives("ingress/stays")
	l.deploy(ingress("stays"))
	intact()
	l.gone("ingress/goes", "deploy/w")
}

func TestTheApiserversWarningsAreShownAndMasked(t *testing.T) {
	l := methodLab(t, "values: [{name: TOP_SECRET}]")
	const unknown = `Deployment/w: unknown field "spec.template.spec.containers[0].readinesProbe"`
	misspelt := func(port string) string {
		return deployment("", "args: ['"+port+"'], readinesProbe: {tcpSocket: {port: "+port+"}}, env: [{name: '{{ .Values.name }}'}, {name: '{{ .Values.name }}'}]", "")
	}
	for _, port := range []string{"1", "2"} {
		l.holds(misspelt(port)).Must("plan").Says(unknown)
		l.Must("deploy").Says(unknown, "hides previous definition").NeverSays("TOP_SECRET")
	}
	l.holds(misspelt("3"), configMap(annotated("h", hook("pre-upgrade")), "dta: {}"), refused)
	warnings := strings.Join(l.Run("deploy", "-o", "json").Exits(1).Release("r").Warnings, "\n")
	if !strings.Contains(warnings, unknown) || !strings.Contains(warnings, `ConfigMap/h: unknown field "dta"`) {
		t.Errorf("the warnings of a failed release are %q", warnings)
	}
}

func TestImagesAndPatchesThatMissSaySo(t *testing.T) {
	l := methodLab(t, `images: [{name: registry.example.com/app, newTag: "2"}, {name: registry.example.com/ap, newTag: "2"}]`,
		`patches: [{target: {kind: Deployment}, patch: &p '[{op: add, path: /metadata/labels, value: {a: b}}]'}, {target: {kind: Job}, patch: *p}, {target: {name: none}, patch: *p}]`)
	l.holds(deployment("", "", ""), job(annotated("migrate", hook("pre-install")), "", "succeed"))
	for _, command := range []string{"plan", "deploy"} {
		l.Must(command).Says("entry 1 of images (registry.example.com/app) does not reach the hook Job/migrate", "entry 2 of images (registry.example.com/ap) matches nothing",
			"entry 2 of patches does not reach the hook Job/migrate", "entry 3 of patches matches nothing").NeverSays("entry 1 of patches")
	}
}

func TestReusedValuesKeepASubchartsCRDsOut(t *testing.T) {
	l := newLab(t)
	l.holds(plain)
	l.Write("c/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0\ndependencies: [{name: sub, version: 1.0.0, condition: sub.enabled}]\n")
	l.Chart("c/charts/sub", "")
	l.Write("c/charts/sub/Chart.yaml", "apiVersion: v2\nname: sub\nversion: 1.0.0\n")
	l.Write("c/charts/sub/crds/widget.yaml", l.manifest(crd("", "", "")))
	l.Must("upgrade", "--install", "r", "./c", "--set", "sub.enabled=false")
	l.Must("upgrade", "r", "./c", "--reuse-values", "--set", "a=1")
	l.Must("upgrade", "r", "./c", "--reset-then-reuse-values", "--set", "a=2")
	l.Must("upgrade", "r", "./c", "--redeploy")
	l.gone(widgetCRD)
	l.Must("upgrade", "r", "./c", "--reuse-values", "--set", "sub.enabled=true")
	l.survives(widgetCRD)
}

func TestAnInjectedCABundleOutlivesItsPlaceholder(t *testing.T) {
	conversion := "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {caBundle: Cg==, url: 'https://127.0.0.1:1'}}}"
	for name, c := range map[string]struct{ file, fields string }{
		"in templates": {"templates", "wait: false"}, "replaced whole": {"templates", "wait: false, forceReplace: true"}, "in crds": {"crds", "crds: update"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t, c.fields)
			write := func(metadata string) { l.Write("c/"+c.file+"/crd.yaml", l.manifest(crd(metadata, conversion, ""))) }
			write("")
			deploy := l.holds(plain).Start("deploy")
			l.Eventually("the CRD exists", func() bool { return l.get(widgetCRD, ".kind") != "" })
			bundle := base64.StdEncoding.EncodeToString(l.Cluster.CABundle())
			l.Kubectl("patch", "crd", "widgets."+l.Namespace+".example.com", "--type=merge", "-p", `{"spec":{"conversion":{"webhook":{"clientConfig":{"caBundle":"`+bundle+`"}}}}}`)
			deploy.Wait().Exits(0)
			write(", labels: {next: x}")
			l.Must("deploy")
			l.want(widgetCRD, ".metadata.labels.next} {.spec.conversion.webhook.clientConfig.caBundle", "x "+bundle)
		})
	}
}

func TestAnUpdatedCRDLosesWhatTheChartHasDropped(t *testing.T) {
	l := newLab(t, "crds: update")
	l.Write("c/crds/crd.yaml", l.manifest(strings.Replace(crd("", "", ""), "plural: widgets", "plural: widgets, categories: [all]", 1)))
	l.deploy(plain)
	l.Write("c/crds/crd.yaml", l.manifest(crd("", "", "")))
	l.deploy(plain)
	l.want(widgetCRD, ".spec.names.categories", "")
}

func TestAWholeNumberKeepsItsDigitsAndWhatHelmHasDeployedStays(t *testing.T) {
	l := newLab(t, "values: [{id: 1234567}]")
	l.mode = harness.Mode{}
	l.holds(configMap("c", `data: {id: "{{ .Values.id }}", kind: "{{ kindOf .Values.id }}"}`))
	l.Write("values.yaml", "id: 1234567")
	l.Helm("install", "r", "./c", "-f", "values.yaml")
	l.Must("deploy").Says("unchanged")
	l.want("cm/c", ".data.id", "1.234567e+06")
	l.Must("deploy", "--redeploy")
	l.want("cm/c", ".data.id} {.data.kind", "1234567 float64")
	forgetShape := func(revision string) { // As in a mark of an earlier helmflow.
		name := "secret/sh.helm.release.v1.r.v" + revision
		mark := l.Kubectl("get", name, "-o", `jsonpath={.metadata.annotations.helmflow\.io/revision}`)
		require.Contains(t, mark, `"shape"`)
		l.Kubectl("annotate", "--overwrite", name, "helmflow.io/revision="+strings.Replace(mark, `"shape"`, `"other"`, 1))
	}
	l.Must("deploy", "--set", "r:id=1234567")
	l.want("cm/c", ".data.id} {.data.kind", "1234567 int64")
	forgetShape("3")
	l.Must("deploy", "--set", "r:id=1234567").Says("unchanged")

	l.Write("small.yaml", "id: 3")
	l.Must("deploy", "--values", "r:small.yaml")
	forgetShape("4")
	l.Must("deploy", "--values", "r:small.yaml").Says("unchanged")
	l.Must("deploy", "--set", "r:id=3")
	l.want("cm/c", ".data.id} {.data.kind", "3 int64")
}
