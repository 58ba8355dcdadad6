package inspect

import (
	"context"
	"errors"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// enablers are the kinds whose objects can change what the apiserver admits of others.
var enablers = []string{
	"Namespace", "ResourceQuota", "LimitRange", "StorageClass", "PriorityClass", "RuntimeClass", "IngressClass", "Service",
	"Role", "ClusterRole", "RoleBinding", "ClusterRoleBinding", "CustomResourceDefinition",
	"ValidatingWebhookConfiguration", "MutatingWebhookConfiguration", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding",
}

// foretell says what a dry run's error means for the deploy, in which hooks and other objects come first.
func (p *planning) foretell(body *record.Body, change *apply.Change, o kube.Object, refusal error) {
	enabled := slices.ContainsFunc(p.found.Objects, func(other protocol.ObjectChange) bool {
		frees := other.Kind != "Service" || o.GetKind() == "Service" // It may give up a port or an address.
		return slices.Contains(enablers, other.Kind) && frees && (other.Kind != o.GetKind() || other.Name != o.GetName())
	})
	switch {
	case fault.Classify(refusal).OfTheRoad():
		p.warn("this could not be checked, and a deploy would wait for it: %v", refusal)
	case fault.Classify(refusal).Reason != api.ReasonOwner && p.hookMayClear(body, o):
		p.mayFail("unless a hook clears the way: %v", refusal)
	case fault.Classify(refusal).Reason != api.ReasonOwner && slices.Contains(p.loosened, o.GroupVersionKind()):
		p.mayFail("unless its new CRD allows it: %v", refusal)
	case change.Certain(o, refusal):
		p.fail("%v", refusal)
	case enabled && !lacks(refusal):
		p.mayFail("unless the release's other changes allow it: %v", refusal)
	default:
		p.found.Doubts = append(p.found.Doubts, p.Mask(redact.Of(refusal)))
	}
}

// lacks reports whether an object was refused for want of its namespace or its service account.
func lacks(refusal error) bool {
	return refusal != nil && (fault.Absent(refusal) || fault.Classify(refusal).Cause == fault.CauseServiceAccount)
}

// bringsWhatLacks reports whether a refusal is only for a namespace or an account that the release creates, as a dry run
// creates neither. The namespace of a first install is judged by previewNamespaces.
func (p *planning) bringsWhatLacks(body *record.Body, o kube.Object, refusal error) bool {
	if !lacks(refusal) {
		return false
	}
	kind, name := "Namespace", o.GetNamespace()
	if !fault.Absent(refusal) {
		kind = "ServiceAccount"
		name, _ = kube.Child(o.Object, "spec", "serviceAccountName").(string)
	}
	return name == "" || kind == "Namespace" && name == p.Spec.Namespace && p.found.Revision == 0 ||
		slices.ContainsFunc(p.found.Objects, func(other protocol.ObjectChange) bool { return other.Kind == kind && other.Name == name }) ||
		slices.ContainsFunc(body.Hooks, func(h release.Hook) bool { return h.Kind == kind && h.Name == name })
}

func (p *planning) mayFail(format string, args ...any) {
	p.found.MayFail = append(p.found.MayFail, p.Mask(redact.Sprintf(format, args...)))
}

// hookMayClear reports whether a hook that runs before the apply may change or delete an object. For that it needs
// an account, and the chart must grant a right to, or bind a role that is not its own.
func (p *planning) hookMayClear(body *record.Body, o kube.Object) bool {
	all, _ := body.Objects() // They have been resolved.
	runs := false
	for _, h := range body.Hooks {
		objects, _ := kube.Parse(h.Manifest)
		all = slices.Concat(all, objects)
		before := slices.ContainsFunc(p.found.Hooks, func(title string) bool {
			return strings.HasPrefix(title, "pre-") && strings.HasSuffix(title, " "+h.Kind+"/"+h.Name)
		})
		runs = runs || before && strings.Contains(h.Manifest, "serviceAccount")
	}
	return runs && slices.ContainsFunc(all, func(object *unstructured.Unstructured) bool {
		if name, binds := kube.Child(object.Object, "roleRef", "name").(string); binds {
			return name != "view" && !slices.ContainsFunc(all, func(role *unstructured.Unstructured) bool {
				return strings.HasSuffix(role.GetKind(), "Role") && role.GetName() == name
			})
		}
		var role rbacv1.Role
		return strings.HasSuffix(object.GetKind(), "Role") && runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role) == nil &&
			slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool {
				return anyOf(rule.Resources, o.Resource.Resource) && anyOf(rule.Verbs, "delete", "patch", "update")
			})
	})
}

func anyOf(granted []string, wanted ...string) bool {
	return slices.ContainsFunc(granted, func(one string) bool { return one == "*" || slices.Contains(wanted, one) })
}

// listShifts says which images and variables a revision changes.
func (p *planning) listShifts(ctx context.Context, next *record.Body) error {
	var before map[string]string
	head, deployed := p.history.Deployed()
	if deployed {
		body, err := p.Body(ctx, head)
		if err != nil && !errors.Is(err, record.ErrCorrupt) {
			return err
		} else if err == nil {
			before = body.Containers()
		}
	}
	after := next.Containers()
	var was, is []string
	for _, shift := range protocol.Shifts(before, after) {
		was, is = append(was, p.masker.Apply(shift.From)), append(is, p.masker.Apply(shift.To))
	}
	p.found.Images = protocol.ImageShifts(was, is)
	if p.wanted != nil {
		p.found.Vars = protocol.Shifts(head.MarkOrEmpty().Made.Vars, p.Spec.Provenance.Vars)
	}
	return nil
}
