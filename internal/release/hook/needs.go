package hook

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// named is an object of a hook's namespace, or of none.
type named struct{ kind, name string }

// needsFirst moves what a Job or a Pod cannot start without ahead of it, where only their names have put it behind.
// Helm waits for that Job until it times out.
func needsFirst(hooks []Hook) (ordered []Hook) {
	for rest := hooks; len(rest) > 0; {
		next := rest[0]
		rest = rest[1:]
		peers := rest
		if end := slices.IndexFunc(rest, func(h Hook) bool { return h.Weight != next.Weight }); end >= 0 {
			peers = rest[:end]
		}
		if next.Runs() && slices.ContainsFunc(peers, func(h Hook) bool { return !h.Runs() }) {
			needs := next.needs(hooks)
			needed := func(h Hook) bool { return h.Weight == next.Weight && needs[named{h.Kind, h.Name}] }
			ordered = append(ordered, slices.DeleteFunc(slices.Clone(peers), func(h Hook) bool { return !needed(h) })...)
			rest = slices.DeleteFunc(slices.Clone(rest), needed)
		}
		ordered = append(ordered, next)
	}
	return ordered
}

// needs returns what the hook's pod names, and those among the hooks that give its account its rights.
func (h Hook) needs(hooks []Hook) map[named]bool {
	needs := map[named]bool{}
	objects, _ := h.parse() // The hook's own step reports what does not parse.
	for _, object := range objects {
		references("", object.Object["spec"], needs)
	}
	for _, other := range hooks {
		if other.Kind != "RoleBinding" && other.Kind != "ClusterRoleBinding" {
			continue
		}
		var binding rbacv1.RoleBinding
		_ = yaml.Unmarshal([]byte(other.Manifest), &binding) // As above.
		binds := func(subject rbacv1.Subject) bool { return needs[named{subject.Kind, subject.Name}] }
		if slices.ContainsFunc(binding.Subjects, binds) {
			needs[named{other.Kind, other.Name}], needs[named{binding.RoleRef.Kind, binding.RoleRef.Name}] = true, true
		}
	}
	return needs
}

// kinds has the kind that a field of a pod names, by its key, or by its parent's if that is "name".
var kinds = map[string]string{
	"serviceAccountName": "ServiceAccount", "serviceAccount": "ServiceAccount",
	"configMap": "ConfigMap", "configMapRef": "ConfigMap", "configMapKeyRef": "ConfigMap",
	"secretName": "Secret", "secret": "Secret", "secretRef": "Secret", "secretKeyRef": "Secret",
	"imagePullSecrets": "Secret", "nodePublishSecretRef": "Secret",
	"claimName": "PersistentVolumeClaim", "priorityClassName": "PriorityClass", "runtimeClassName": "RuntimeClass",
	"secretProviderClass": "SecretProviderClass",
}

func references(key string, node any, into map[named]bool) {
	switch node := node.(type) {
	case string:
		if kind, names := kinds[key]; names {
			into[named{kind, node}] = true
		}
	case []any:
		for _, item := range node {
			references(key, item, into)
		}
	case map[string]any:
		if node["optional"] == true {
			return
		}
		for field, value := range node {
			if field == "name" {
				field = key
			}
			references(field, value, into)
		}
	}
}
