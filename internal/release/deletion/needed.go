package deletion

import (
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
)

// needs says how the release still ships or uses an object, going by its manifests alone.
func (j Judge) needs(item Item) *Ground {
	key := item.Key()
	if how, shipped := j.Shipped[key.String()]; shipped && item.Case.Occasion == Dropped {
		return &Ground{how}
	}
	if key.GroupKind == kube.NamespaceKind && (key.Name == j.Release.Namespace || key.Name == j.RecordNamespace) {
		return &Ground{"it holds the release itself"}
	}
	if waits := item.Is(kube.SecretKind) || item.Case.Filled; waits && item.Case.Occasion == Dropped && item.Case.Applied {
		if at := slices.IndexFunc(j.Stays, func(o kube.Object) bool { return templateUses(o, key) }); at >= 0 {
			return &Ground{"the release's " + j.Stays[at].String() + " needs it"}
		}
	}
	if !Holder(key.GroupKind) {
		return nil
	}
	users := j.Stays
	if item.Case.Occasion == Dropped {
		users = slices.Concat(users, j.Hooks)
	}
	for _, o := range users {
		if uses(o, item) {
			return &Ground{"the release's " + o.String() + " needs it"}
		}
	}
	return nil
}

func uses(user kube.Object, holder Item) bool {
	name := holder.GetName()
	switch holder.Key().GroupKind {
	case kube.NamespaceKind:
		return user.GetNamespace() == name
	case kube.CRDKind:
		return user.Is(definedKind(holder))
	case kube.VolumeKind:
		return user.Is(kube.ClaimKind) && kube.Child(user.Object, "spec", "volumeName") == name
	}
	return Uses(user, holder.Key())
}

func definedKind(crd Item) schema.GroupKind {
	group, _ := kube.Child(crd.Live.Object, "spec", "group").(string)
	kind, _ := kube.Child(crd.Live.Object, "spec", "names", "kind").(string)
	return schema.GroupKind{Group: group, Kind: kind}
}

// Uses reports whether an object needs a claim of its namespace.
func Uses(user kube.Object, claim kube.Key) bool {
	return user.GetNamespace() == claim.Namespace && (mounts(user.Object["spec"], claim.Name) || claims(user, claim.Name))
}

// mounts finds a claim's name at any depth, so in the pod templates of custom resources too.
func mounts(node any, claim string) bool {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			if (key == "claimName" || key == "existingClaim") && value == claim || mounts(value, claim) {
				return true
			}
		}
	case []any:
		return slices.ContainsFunc(node, func(item any) bool { return mounts(item, claim) })
	}
	return false
}

// claims reports whether a StatefulSet takes a claim for one of its pods, by its name.
func claims(set kube.Object, claim string) bool {
	templates, _ := kube.Child(set.Object, "spec", "volumeClaimTemplates").([]any)
	return slices.ContainsFunc(templates, func(template any) bool {
		name, _ := kube.Child(template, "metadata", "name").(string)
		return regexp.MustCompile(`^` + regexp.QuoteMeta(name+"-"+set.GetName()) + `-\d+$`).MatchString(claim)
	})
}
