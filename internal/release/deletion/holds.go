package deletion

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/pager"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/shelf"
)

// maxOwners bounds a chain of owner references, which may be a cycle.
const maxOwners = 8

// search looks inside one holder for something that must stay.
type search struct {
	Judge
	// fates has those of the objects that are judged along with the holder.
	fates map[types.UID]Fate
	// workloads has the live ones that have been read, by namespace.
	workloads map[string][]*unstructured.Unstructured
	api       *kube.API
}

// found is an object inside a holder.
type found struct {
	kind schema.GroupKind
	metav1.Object
}

// holds says what in a holder must stay, or nothing.
func (s *search) holds(ctx context.Context, holder Item) (_ *Ground, err error) {
	if s.api, err = s.Cluster.CurrentAPI(ctx); err != nil {
		return nil, err
	}
	var inside []found
	verb := "it holds"
	switch holder.Key().GroupKind {
	case kube.NamespaceKind:
		inside, err = s.inNamespace(ctx, holder.GetName())
	case kube.CRDKind:
		inside, err = s.list(ctx, definedKind(holder), metav1.NamespaceAll)
	case kube.ClaimKind:
		verb = "it is mounted by"
		inside, err = s.mounting(ctx, holder)
	case kube.VolumeKind:
		verb = "it is bound to"
		namespace, _ := kube.Child(holder.Live.Object, "spec", "claimRef", "namespace").(string)
		if name, ok := kube.Child(holder.Live.Object, "spec", "claimRef", "name").(string); ok {
			inside, err = s.get(ctx, kube.ClaimKind, namespace, name)
		}
	}
	if err != nil {
		return nil, err
	}
	// Naming a release says the most.
	slices.SortStableFunc(inside, func(a, b found) int { return cmp.Compare(releaseOf(b).Name, releaseOf(a).Name) })
	for _, f := range inside {
		switch goes, err := s.goes(ctx, f, maxOwners); {
		case err != nil:
			return nil, err
		case !goes:
			return &Ground{verb + " " + s.describe(f)}, nil
		}
	}
	return nil, nil
}

func (s *search) describe(f found) string {
	name := f.kind.Kind + " " + strings.TrimPrefix(f.GetNamespace()+"/"+f.GetName(), "/")
	switch release := releaseOf(f); {
	case release == s.Release:
		return name + ", which stays"
	case isRecord(f):
		return "the release " + release.String()
	case release.Name != "":
		return name + " of the release " + release.String()
	}
	return name + ", which is not this release's"
}

func isRecord(f found) bool {
	return f.GetLabels()["owner"] == "helm" && strings.HasPrefix(f.GetName(), "sh.helm.release.")
}

func releaseOf(f found) apply.Release {
	if isRecord(f) {
		return apply.Release{Name: f.GetLabels()["name"], Namespace: f.GetNamespace()}
	}
	return apply.OwnerOf(f)
}

// goes reports whether an object goes anyway, or is of no account.
func (s *search) goes(ctx context.Context, f found, depth int) (bool, error) {
	key := kube.Key{GroupKind: f.kind, Namespace: f.GetNamespace(), Name: f.GetName()}
	isIt := func(hook kube.Object) bool { return hook.Key() == key }
	keeps := f.GetAnnotations()[apply.PolicyAnnotation] != ""
	switch fate, judged := s.fates[f.GetUID()]; {
	case judged:
		return fate == Delete, nil
	case f.GetDeletionTimestamp() != nil, furniture(f):
		return true, nil
	case s.Leaving[releaseOf(f)]:
		return !keeps, nil
	case apply.MadeByHook(f) && !keeps && !Holder(f.kind) && (s.Purged[apply.HookRecord(f)] || slices.ContainsFunc(s.Hooks, isIt)):
		return true, nil
	case len(f.GetOwnerReferences()) == 0, depth == 0:
		return false, nil
	}
	// The garbage collector takes an object once all of its owners are gone.
	for _, reference := range f.GetOwnerReferences() {
		owners, err := s.get(ctx, schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind(), f.GetNamespace(), reference.Name)
		if err != nil {
			return false, err
		}
		if len(owners) == 0 || owners[0].GetUID() != reference.UID || f.kind == kube.PodKind && s.rollsOn(owners[0]) {
			continue
		}
		if goes, err := s.goes(ctx, owners[0], depth-1); err != nil || !goes {
			return false, err
		}
	}
	return true, nil
}

// rollsOn reports whether a pod's owner is one of the release's workloads. Such a pod
// is on its way out, or else its manifest or its live template would show that the claim is needed.
// A Deployment hands its annotations on to its ReplicaSets.
func (s *search) rollsOn(owner found) bool {
	afterApply := s.fates != nil
	return afterApply && s.Release.Owns(owner) && s.fates[owner.GetUID()] != Keep
}

// furniture is what Kubernetes and service meshes put into every namespace, or keep in step with other objects.
func furniture(f found) bool {
	switch f.kind.Kind {
	case "ServiceAccount":
		return f.GetName() == "default"
	case "ConfigMap":
		return slices.Contains([]string{"kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"}, f.GetName())
	case "ClusterServiceVersion":
		return f.GetLabels()["olm.copiedFrom"] != ""
	case "Secret":
		shelved := strings.HasPrefix(f.GetName(), shelf.LogsPrefix) || strings.HasPrefix(f.GetName(), shelf.DisplacedPrefix)
		return shelved || f.GetAnnotations()[corev1.ServiceAccountNameKey] != ""
	}
	return false
}

// passing are the kinds whose objects hold nothing worth keeping.
var passing = []schema.GroupKind{
	{Kind: "Event"}, {Group: "events.k8s.io", Kind: "Event"}, {Kind: "Endpoints"}, {Group: "coordination.k8s.io", Kind: "Lease"},
}

func (s *search) inNamespace(ctx context.Context, namespace string) ([]found, error) {
	// A group that does not answer cannot be searched, but it also stops the namespace's deletion for good.
	if len(s.api.Broken) > 0 {
		return nil, fault.Permanentf("the API group %s does not answer", s.api.Broken[0])
	}
	kinds := slices.DeleteFunc(s.api.NamespacedKinds(), func(kind schema.GroupKind) bool { return slices.Contains(passing, kind) })
	lists := make([][]found, len(kinds))
	err := kube.Each(len(kinds), func(i int) (err error) {
		lists[i], err = s.list(ctx, kinds[i], namespace)
		return err
	})
	return withoutOpenShifts(slices.Concat(lists...)), err
}

// withoutOpenShifts leaves out what OpenShift puts into every namespace: three role bindings, and the accounts that
// two of them are for, with their pull Secrets. Elsewhere an account of such a name is somebody's.
func withoutOpenShifts(inside []found) []found {
	bound := map[string]string{"system:deployers": "deployer", "system:image-builders": "builder", "system:image-pullers": "default"}
	var accounts []string
	inside = slices.DeleteFunc(inside, func(f found) bool {
		account, is := bound[f.GetName()]
		if is = is && f.kind.Kind == "RoleBinding"; is {
			accounts = append(accounts, account)
		}
		return is
	})
	return slices.DeleteFunc(inside, func(f found) bool {
		pullsFor := f.GetAnnotations()["openshift.io/internal-registry-auth-token.service-account"]
		return f.kind.Kind == "ServiceAccount" && slices.Contains(accounts, f.GetName()) || f.kind.Kind == "Secret" && pullsFor != ""
	})
}

func (s *search) list(ctx context.Context, kind schema.GroupKind, namespace string) (all []found, err error) {
	resource, _, served := s.api.Resource(kind)
	if !served {
		return nil, fault.Permanentf("the cluster does not serve %s", kind)
	}
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return s.Cluster.Metadata.Resource(resource).Namespace(namespace).List(ctx, options)
	})
	err = pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		all = append(all, found{kind, object.(metav1.Object)})
		return nil
	})
	switch {
	case err == nil:
		return all, nil
	case fault.Classify(err).Cause == fault.CauseWebhook:
		// The conversion webhook may be the very thing that has been dropped.
		return nil, fault.Permanentf("list %s: %w", kind, err)
	}
	return nil, redact.Errorf("list %s: %w", kind, err)
}

// get returns one object or none.
func (s *search) get(ctx context.Context, kind schema.GroupKind, namespace, name string) ([]found, error) {
	resource, namespaced, served := s.api.Resource(kind)
	if !served {
		return nil, nil
	}
	if !namespaced {
		namespace = ""
	}
	object, err := s.Cluster.Metadata.Resource(resource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	if fault.Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, redact.Errorf("read %s/%s: %w", kind.Kind, name, err)
	}
	return []found{{kind, object}}, nil
}

func (s *search) mounting(ctx context.Context, claim Item) (users []found, err error) {
	pods, err := s.Cluster.Typed.CoreV1().Pods(claim.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"})
	if err != nil {
		return nil, redact.Errorf("list pods: %w", err)
	}
	for i, pod := range pods.Items {
		if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.GetName()
		}) {
			users = append(users, found{kube.PodKind, &pods.Items[i]})
		}
	}
	return users, nil
}
