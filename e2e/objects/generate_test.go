package objects_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// fields is a part of a generated object.
type fields map[string]any

// absent stands for a field that is left out, where nil is a null.
type absent struct{}

func (f fields) MarshalJSON() ([]byte, error) {
	present := maps.Clone(map[string]any(f))
	maps.DeleteFunc(present, func(_ string, value any) bool { return value == absent{} })
	return json.Marshal(present)
}

// generator draws objects from few enough choices that two revisions overlap in most ways.
type generator struct {
	*rand.Rand
	// tame keeps merge keys from repeating, which Helm 3 often refuses, and server-side apply always.
	tame bool
}

func (g generator) one(choices ...any) any { return choices[g.IntN(len(choices))] }

// maybe leaves a field out, or makes it null, about half of the time.
func (g generator) maybe(choices ...any) any {
	switch g.IntN(8) {
	case 0, 1, 2:
		return absent{}
	case 3:
		return nil
	}
	return g.one(choices...)
}

// some returns at least that many of the items, in any order.
func (g generator) some(least int, items ...any) []any {
	g.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	if seen := map[string]bool{"": true}; g.tame {
		items = slices.DeleteFunc(items, func(item any) bool {
			key := mergeKey(item)
			defer func() { seen[key] = true }()
			return seen[key]
		})
	}
	return items[:least+g.IntN(len(items)-least+1)]
}

func mergeKey(item any) string {
	f, _ := item.(fields)
	for _, key := range []string{"containerPort", "port", "ip", "topologyKey", "name"} {
		if f[key] != nil {
			return fmt.Sprint(f[key])
		}
	}
	if f != nil && len(f) == 0 {
		return ""
	}
	return fmt.Sprint(item)
}

func (g generator) texts(values ...any) fields {
	return fields{"a": g.maybe(values...), "b": g.maybe(values...), "c": g.maybe(values...)}
}

func (g generator) variable(name string) fields {
	return g.one(
		fields{"name": name, "value": g.one("x", "y", "", nil)},
		fields{"name": name, "valueFrom": fields{"fieldRef": fields{"fieldPath": g.one("metadata.name", "status.podIP")}}},
		fields{"name": name, "value": g.one(absent{}, "", nil), "valueFrom": fields{g.one("secretKeyRef", "configMapKeyRef").(string): fields{"name": "n", "key": "k"}}},
	).(fields)
}

func (g generator) probe() fields {
	probe := g.one(
		fields{"httpGet": fields{"port": 80, "path": g.maybe("/a"), "scheme": g.maybe("HTTPS")}}, fields{"tcpSocket": fields{"port": 80}},
		fields{"exec": fields{"command": []any{"true"}}}, fields{"grpc": fields{"port": 80}},
	).(fields)
	probe["periodSeconds"] = g.maybe(5, 20)
	return probe
}

func (g generator) container(name string, volumes []any) fields {
	var mounts []any
	for _, volume := range volumes {
		name := volume.(fields)["name"].(string)
		mounts = append(mounts, fields{"name": name, "mountPath": "/" + name, "readOnly": g.maybe(true, false), g.one("subPath", "subPathExpr").(string): g.maybe("p")})
	}
	return fields{
		"name": name, "image": g.one("registry.example.com/app:1", "registry.example.com/app:2", "registry.example.com/app:latest"),
		"imagePullPolicy": g.one(absent{}, g.maybe("Never", "")), "args": g.maybe([]any{"a"}, []any{"b", "a"}, []any{}),
		"env": g.maybe(g.some(0, g.variable("A"), g.variable("A"), g.variable("B"), g.variable("C"))),
		"ports": g.maybe(g.some(0, fields{"containerPort": 53, "protocol": g.maybe("TCP"), "name": g.maybe("dns")}, fields{"containerPort": 53, "protocol": "UDP"},
			fields{"containerPort": g.one(80, 8080), "name": "web"})),
		"resources":    g.maybe(fields{}, fields{"limits": g.maybe(fields{"cpu": g.one(1, "1500m", 0.5)}), "requests": g.maybe(fields{"memory": g.one("1Gi", "1024Mi", "5M")})}),
		"volumeMounts": g.maybe(g.some(0, mounts...)), "securityContext": g.maybe(fields{}, fields{"runAsUser": g.maybe(0, 1000)}),
	}
}

func (g generator) volume(name string) fields {
	volume := g.one(fields{}, fields{"emptyDir": fields{"medium": g.maybe("Memory")}}, fields{"configMap": fields{"name": "n", "defaultMode": g.maybe(256)}},
		fields{"secret": fields{"secretName": "n"}}, fields{"hostPath": fields{"path": "/h", "type": g.maybe("Directory")}}).(fields)
	volume["name"] = name
	return volume
}

// template is of pods that are never created, if idle, and may then name a service account that does not exist.
func (g generator) template(idle bool) fields {
	volumes := g.some(0, g.volume("u"), g.volume("v"))
	main := g.container("main", volumes)
	main["readinessProbe"] = g.maybe(g.probe())
	spread := func(when string) fields {
		return fields{"topologyKey": "zone", "whenUnsatisfiable": when, "maxSkew": g.one(1, 2)}
	}
	spec := fields{
		"volumes": volumes, "containers": g.some(1, main, g.container("side", volumes)), "initContainers": g.maybe(g.some(0, g.container("i", nil), g.container("j", nil))),
		"hostAliases":               g.maybe(g.some(0, fields{"ip": "127.0.0.2", "hostnames": []any{"a"}}, fields{"ip": "127.0.0.2", "hostnames": []any{"b"}})),
		"topologySpreadConstraints": g.maybe(g.some(0, spread("DoNotSchedule"), spread("ScheduleAnyway"))),
		"imagePullSecrets":          g.maybe(g.some(0, fields{"name": "a"}, fields{"name": "a"}, fields{"name": "b"}, fields{})),
		"tolerations":               g.maybe(g.some(0, fields{"key": "a", "operator": "Exists"}, fields{"key": "b", "value": "c"})),
		"dnsPolicy":                 g.maybe("Default"), "terminationGracePeriodSeconds": g.maybe(0, 5),
	}
	if idle {
		spec[g.one("serviceAccountName", "serviceAccountName", "serviceAccount").(string)] = g.maybe("a", "b", "")
	}
	return fields{"metadata": fields{"labels": fields{"app": "w", "tier": g.maybe("a", "b")}, "annotations": g.maybe(g.texts("x", "y"))}, "spec": spec}
}

func (g generator) workload(spec fields) fields {
	if spec["replicas"] = 0; g.IntN(8) == 0 {
		spec["replicas"] = g.maybe(2)
	}
	spec["selector"], spec["template"], spec["revisionHistoryLimit"] = fields{"matchLabels": fields{"app": "w"}}, g.template(spec["replicas"] == 0), g.maybe(2, 3)
	return fields{"spec": spec}
}

func (g generator) service() fields {
	spec := fields{
		"type": g.maybe("ClusterIP", "NodePort", "LoadBalancer"), "selector": g.maybe(fields{"app": "w"}, fields{"app": "w", "tier": "a"}),
		"sessionAffinity": g.maybe("ClientIP", "None"), "clusterIP": g.one(absent{}, "", nil), "publishNotReadyAddresses": g.maybe(true),
		"ports": g.some(1, fields{"name": "tcp", "port": 53, "protocol": g.maybe("TCP")}, fields{"name": "udp", "port": 53, "protocol": "UDP", "targetPort": g.maybe(5353)},
			fields{"name": "web", "port": g.one(80, 8080), "targetPort": g.maybe("web", 9000), "nodePort": g.one(absent{}, nil)}),
	}
	if spec["type"] == "NodePort" || spec["type"] == "LoadBalancer" {
		spec["externalTrafficPolicy"] = g.maybe("Local", "Cluster")
	}
	if spec["sessionAffinity"] == "ClientIP" {
		spec["sessionAffinityConfig"] = g.maybe(fields{"clientIP": fields{"timeoutSeconds": 60}})
	}
	if g.IntN(8) == 0 {
		spec = fields{"type": "ExternalName", "externalName": "localhost"}
	}
	return fields{"spec": spec}
}

func (g generator) tree(depth int) any {
	if depth == 0 {
		return g.one("x", 1, 9007199254740993, true, []any{"a"}, []any{fields{"name": "a", "size": g.one(1, 2)}}, []any{}, "")
	}
	return g.one(g.tree(0), fields{"a": g.maybe(g.tree(depth - 1)), "b": g.maybe(g.tree(depth - 1))})
}

// kind is one object that a generated chart may have.
type kind struct {
	name, version, resource string
	content                 func(generator) fields
}

const gadgetGroup = "generated.example.com"

var kinds = []kind{
	{"ConfigMap", "v1", "configmaps", func(g generator) fields { return fields{"data": g.maybe(g.texts("x", "y", ""))} }},
	{"Secret", "v1", "secrets", func(g generator) fields {
		return fields{"stringData": g.maybe(g.texts("x", "y", "")), "data": g.maybe(g.texts(base64.StdEncoding.EncodeToString([]byte("z")), ""))}
	}},
	{"ServiceAccount", "v1", "serviceaccounts", func(g generator) fields {
		return fields{"automountServiceAccountToken": g.maybe(true, false), "secrets": g.maybe(g.some(0, fields{"name": "a"}, fields{"name": "b"})), "imagePullSecrets": g.maybe([]any{fields{"name": "a"}})}
	}},
	{"PersistentVolumeClaim", "v1", "persistentvolumeclaims", func(g generator) fields {
		return fields{"spec": fields{"accessModes": []any{"ReadWriteOnce"}, "resources": fields{"requests": fields{"storage": g.one("1Gi", "1024Mi")}}, "volumeMode": g.maybe("Filesystem")}}
	}},
	{"Service", "v1", "services", generator.service},
	{"Deployment", "apps/v1", "deployments", func(g generator) fields {
		return g.workload(fields{"strategy": g.maybe(fields{"type": "Recreate", "rollingUpdate": g.one(absent{}, nil)}, fields{"type": "RollingUpdate"}, fields{},
			fields{"rollingUpdate": fields{"maxSurge": g.maybe(1, "50%"), "maxUnavailable": g.maybe(1)}})})
	}},
	{"StatefulSet", "apps/v1", "statefulsets", func(g generator) fields {
		rolling := fields{"partition": g.one(0, 1)}
		set := g.workload(fields{"updateStrategy": g.maybe(fields{"type": "OnDelete"}, fields{"type": "RollingUpdate"}, fields{"rollingUpdate": rolling})})
		if set["spec"].(fields)["replicas"] != 0 {
			rolling["partition"] = 0 // A pod below it would be made from an earlier template, which may be an idle one.
		}
		return set
	}},
	{"DaemonSet", "apps/v1", "daemonsets", func(g generator) fields {
		template := g.template(true)
		template["spec"].(fields)["nodeSelector"] = fields{"never": "matches"}
		return fields{"spec": fields{"selector": fields{"matchLabels": fields{"app": "w"}}, "template": template,
			"updateStrategy": g.maybe(fields{"type": "OnDelete"}, fields{"type": "RollingUpdate"}, fields{"rollingUpdate": fields{"maxUnavailable": g.one(2, "10%")}})}}
	}},
	{"CronJob", "batch/v1", "cronjobs", func(g generator) fields {
		template := g.template(true)
		template["spec"].(fields)["restartPolicy"] = g.one("Never", "OnFailure")
		return fields{"spec": fields{"schedule": "0 0 29 2 *", "concurrencyPolicy": g.maybe("Forbid"), "jobTemplate": fields{"spec": fields{"backoffLimit": g.maybe(0, 2), "template": template}}}}
	}},
	{"HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers", func(g generator) fields {
		spec := fields{"scaleTargetRef": fields{"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"}, "maxReplicas": 5, "minReplicas": g.maybe(2)}
		if g.IntN(3) == 0 {
			spec["targetCPUUtilizationPercentage"] = g.maybe(50)
			return fields{"apiVersion": "autoscaling/v1", "spec": spec}
		}
		metric := func(name string) fields {
			return fields{"type": "Resource", "resource": fields{"name": name, "target": fields{"type": "Utilization", "averageUtilization": g.one(60, 70)}}}
		}
		spec["metrics"], spec["behavior"] = g.maybe(g.some(0, metric("cpu"), metric("memory"))), g.maybe(fields{g.one("scaleUp", "scaleDown").(string): fields{"stabilizationWindowSeconds": 30}})
		return fields{"spec": spec}
	}},
	{"PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", func(g generator) fields {
		return fields{"spec": fields{g.one("minAvailable", "maxUnavailable").(string): g.one(1, "50%"), "selector": fields{"matchLabels": fields{"app": g.one(absent{}, "w"), "tier": g.one(absent{}, "a")}}}}
	}},
	{"NetworkPolicy", "networking.k8s.io/v1", "networkpolicies", func(g generator) fields {
		rules := func() any {
			return g.maybe([]any{}, []any{fields{}}, []any{fields{"ports": []any{fields{"port": 53}}}})
		}
		return fields{"spec": fields{"podSelector": fields{}, "ingress": rules(), "egress": rules(), "policyTypes": g.maybe(g.some(0, "Ingress", "Egress"))}}
	}},
	{"Ingress", "networking.k8s.io/v1", "ingresses", func(g generator) fields {
		backend := g.one(fields{"service": fields{"name": "s", "port": g.one(fields{"number": 80}, fields{"name": "web"})}}, fields{"resource": fields{"kind": "Bucket", "name": "b"}})
		return fields{"spec": fields{"defaultBackend": backend, "ingressClassName": g.maybe("a"), "tls": g.maybe([]any{fields{"secretName": "t"}})}}
	}},
	{"Role", "rbac.authorization.k8s.io/v1", "roles", func(g generator) fields {
		return fields{"rules": g.maybe([]any{}, []any{fields{"apiGroups": []any{""}, "resources": []any{"pods"}, "verbs": g.some(1, "get", "list")}})}
	}},
	{"Gadget", gadgetGroup + "/v1", "gadgets", func(g generator) fields {
		return fields{"spec": fields{"size": g.maybe(1, 2), "note": g.maybe("x"), "parts": g.maybe(g.some(0, fields{"name": "a", "size": g.maybe(1)}, fields{"name": "b"})), "free": fields{"a": g.maybe(g.tree(2)), "b": g.maybe(g.tree(1))}}}
	}},
}

const gadgetCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gadgets.` + gadgetGroup + `},
spec: {group: ` + gadgetGroup + `, scope: Namespaced, names: {kind: Gadget, plural: gadgets}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema:
{type: object, properties: {spec: {type: object, properties: {size: {type: integer, default: 7}, note: {type: string},
parts: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name], properties: {name: {type: string}, size: {type: integer}}}},
free: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}]}}`

// revision is one generated chart.
type revision struct {
	// objects are keyed by KIND/NAME.
	objects map[string]fields
	fails   bool
	// clientSide interrupts a release that is otherwise applied server-side.
	clientSide bool
}

func (r revision) manifest() string {
	var documents []string
	for _, key := range slices.Sorted(maps.Keys(r.objects)) {
		text, err := json.Marshal(r.objects[key])
		if err != nil {
			panic(err)
		}
		documents = append(documents, "# "+key+"\n"+string(text))
	}
	return "---\n" + strings.Join(documents, "\n---\n") + "\n"
}

func (g generator) object(k kind, name string) fields {
	object := fields{"apiVersion": k.version, "kind": k.name, "metadata": fields{"name": name, "labels": g.maybe(g.texts("x", "y")), "annotations": g.maybe(g.texts("x", "y"))}}
	maps.Copy(object, k.content(g))
	return object
}

// charts returns two or three good charts over a few kinds, with failing ones before and between them.
func (g generator) charts() (all []revision) {
	chosen := g.Perm(len(kinds))[:4]
	next := func() revision {
		r := revision{objects: map[string]fields{}}
		for _, i := range chosen {
			key := kinds[i].name + "/w"
			switch draw := g.IntN(6); {
			case draw == 0:
			case draw == 1 && len(all) > 0 && all[len(all)-1].objects[key] != nil:
				r.objects[key] = all[len(all)-1].objects[key]
			default:
				r.objects[key] = g.object(kinds[i], "w")
			}
		}
		return r
	}
	for range 2 + g.IntN(2) {
		if g.IntN(3) == 0 {
			all = append(all, g.failing(next()))
		}
		all = append(all, next())
	}
	return all
}

// failing adds an object that the apiserver refuses before the apply, in the middle of it or after it.
func (g generator) failing(r revision) revision {
	invalid := fields{"apiVersion": "v1", "kind": g.one("ConfigMap", "Service"), "metadata": fields{"name": "refused", "labels": fields{"not a key": "x"}}}
	if when := g.one("", "pre", "post"); when != "" {
		invalid["metadata"].(fields)["annotations"] = fields{"helm.sh/hook": fmt.Sprintf("%s-install,%[1]s-upgrade", when)}
	}
	r.objects["refused"], r.fails = invalid, true
	return r
}
