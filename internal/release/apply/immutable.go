package apply

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
)

// fixedFields has, for the built-in kinds, the fields that the apiserver's validation lets change never or not always.
// It says only where to ask before the first write: the apiserver has the last word.
var fixedFields = map[string][]string{
	"Deployment.apps":  {"spec.selector"},
	"DaemonSet.apps":   {"spec.selector"},
	"ReplicaSet.apps":  {"spec.selector"},
	"StatefulSet.apps": {"spec.selector", "spec.serviceName", "spec.volumeClaimTemplates", "spec.podManagementPolicy", "spec.revisionHistoryLimit"},
	"Job.batch": {
		"spec.selector", "spec.template", "spec.completions", "spec.completionMode", "spec.podFailurePolicy", "spec.successPolicy",
		"spec.backoffLimitPerIndex", "spec.managedBy",
	},
	"Pod":                   {"spec"},
	"Service":               {"spec.clusterIP", "spec.clusterIPs", "spec.ipFamilies", "spec.type", "spec.loadBalancerClass", "spec.healthCheckNodePort"},
	"Secret":                {"type", "immutable"},
	"ConfigMap":             {"immutable"},
	"PersistentVolumeClaim": {"spec"},
	"PersistentVolume":      {"spec"},
	"ResourceQuota":         {"spec.scopes", "spec.scopeSelector"},

	"RoleBinding.rbac.authorization.k8s.io":         {"roleRef"},
	"ClusterRoleBinding.rbac.authorization.k8s.io":  {"roleRef"},
	"StorageClass.storage.k8s.io":                   {"provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"},
	"VolumeAttributesClass.storage.k8s.io":          {"driverName", "parameters"},
	"CSIDriver.storage.k8s.io":                      {"spec"},
	"PriorityClass.scheduling.k8s.io":               {"value", "preemptionPolicy"},
	"IngressClass.networking.k8s.io":                {"spec.controller"},
	"RuntimeClass.node.k8s.io":                      {"handler"},
	"EndpointSlice.discovery.k8s.io":                {"addressType"},
	"ResourceClaim.resource.k8s.io":                 {"spec"},
	"ResourceClaimTemplate.resource.k8s.io":         {"spec"},
	"CustomResourceDefinition.apiextensions.k8s.io": {"spec.scope", "spec.names.kind"},
}

// fixedIn returns those of an object. A custom resource's schema or webhook may fix any of its content.
func fixedIn(o kube.Object, live *unstructured.Unstructured) []string {
	fields := fixedFields[o.Key().GroupKind.String()]
	if !merge.BuiltIn(o.Unstructured) {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(o.Object)), func(key string) bool {
			return slices.Contains([]string{"apiVersion", "kind", "metadata", "status"}, key)
		})
	}
	if live.Object["immutable"] == true {
		return slices.Concat(fields, []string{"data", "stringData", "binaryData"})
	}
	return fields
}

// touched returns the fixed fields that a target may change, as far as that shows without a request.
func (c *Change) touched(o kube.Object, live *unstructured.Unstructured) []string {
	stored := merge.Stored(o.Unstructured)
	return slices.DeleteFunc(slices.Clone(fixedIn(o, live)), func(field string) bool {
		path := strings.Split(field, ".")
		wanted := kube.Child(o.Object, path...)
		differs := func(form merge.Form) bool { return !reflect.DeepEqual(kube.Child(form.Object, path...), wanted) }
		// Of an object that is adopted, nobody knows what it has been given.
		unknown := len(c.formsOf(o)) == 0 && kube.Child(live.Object, path...) != nil
		return !unknown && !slices.ContainsFunc(c.formsOf(o), differs) && within(kube.Child(stored.Object, path...), kube.Child(live.Object, path...))
	})
}

// within reports whether all that is set in wanted is so in have, which may also have defaults.
func within(wanted, have any) bool {
	switch wanted := wanted.(type) {
	case map[string]any:
		for key, value := range wanted {
			if !within(value, kube.Child(have, key)) {
				return false
			}
		}
		return true
	case []any:
		for i, item := range wanted {
			if !within(item, kube.Child(have, strconv.Itoa(i))) {
				return false
			}
		}
		return true
	}
	return wanted == nil || wanted == "" || have == nil && reflect.ValueOf(wanted).IsZero() || fmt.Sprint(wanted) == fmt.Sprint(have)
}

// immutability matches the ways in which Kubernetes' validation, and the schemas and webhooks that follow it, say so.
var immutability = regexp.MustCompile(`(?i)immutable|(cannot|may not|can't|must not) (be )?(change|modif|update)|updates to .* forbidden|self == oldSelf`)

// immutableIn names the fields for which a write was refused as a change to them, if it was.
func (c *Change) immutableIn(err error, o kube.Object, live *unstructured.Unstructured) redact.Text {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || !Refused(err) {
		return ""
	}
	var fields []string
	for _, cause := range cmp.Or(status.ErrStatus.Details, &metav1.StatusDetails{}).Causes {
		reason := cause.Message
		if cause.Type == metav1.CauseTypeFieldValueInvalid { // The apiserver quotes the new value before it.
			reason = reason[strings.LastIndex(reason, `": `)+1:]
		}
		if cause.Field != "" && immutability.MatchString(reason) {
			fields = append(fields, strings.Replace(cause.Field, "spec.clusterIPs[0]", "spec.clusterIP", 1))
		}
	}
	touched := c.touched(o, live)
	switch message := status.ErrStatus.Message; {
	case len(fields) == 0 && strings.Contains(message, "admission webhook") && immutability.MatchString(message):
		return redact.Quote(message)
	case slices.Contains(fields, "spec") && len(touched) > 0:
		fields = touched // It does not say which of a StatefulSet's.
		differing := slices.DeleteFunc(slices.Clone(touched), func(field string) bool {
			path := strings.Split(field, ".")
			return within(kube.Child(o.Object, path...), kube.Child(live.Object, path...))
		})
		if len(differing) > 0 {
			fields = differing
		}
	}
	return redact.Own(strings.Join(slices.Compact(fields), ", "))
}

// losesHeadlessness reports whether the chart has had a Service headless, and has it no longer. The apiserver ignores that.
func (c *Change) losesHeadlessness(o kube.Object) bool {
	was := func(form merge.Form) bool { return headless(form.Unstructured) }
	return o.GetKind() == "Service" && !headless(o.Unstructured) && slices.ContainsFunc(c.formsOf(o), was)
}
