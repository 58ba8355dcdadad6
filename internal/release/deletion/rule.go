// Package deletion is the one way in which a chart's objects are deleted. Rule
// decides; the rest of the package finds out what it needs to know, and obeys.
package deletion

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
)

// Occasion is why an object would go.
type Occasion int

// The occasions.
const (
	// Dropped: the new revision does not render it, or it is cleaned up after a failure.
	Dropped Occasion = iota
	// Uninstall: the release's newest revision has it, and the release goes.
	Uninstall
	// InHooksWay: a hook is about to create an object of its name.
	InHooksWay
	// HookEnded: its hook has ended, and has a delete policy for that outcome.
	HookEnded
)

// Owner is whose a live object is.
type Owner int

// The owners.
const (
	Nobody Owner = iota
	ThisRelease
	// AHook has made it. Hooks' objects do not say whose hook.
	AHook
	AnotherRelease
	// AnotherTool is a controller or a deploy tool other than Helm.
	AnotherTool
)

// Case is what is known of one live object.
type Case struct {
	Occasion Occasion
	Kind     schema.GroupKind
	Owner    Owner
	// OwnerName names another release or tool.
	OwnerName string
	// Keep says that it has helm.sh/resource-policy: keep, and Policy that its manifest has that annotation with any value.
	Keep, Policy bool
	// Filled says that it is a Secret or a ConfigMap which somebody has filled in.
	Filled bool
	// Applied says that a revision is known to have written it.
	Applied bool
	// Unbroken says that no revision can have deleted it since, and Written that its field managers have Helm's.
	Unbroken, Written bool
	// Adopted says that it is older than the revisions that have it, and that none of them has been committed.
	Adopted bool
	// Heir is the release that is to have it from now on. Offered names one that it has stayed for before.
	Heir    Heir
	Offered string
	// Needed is set if the chart still ships or uses it, and Holds if it holds something that must stay.
	Needed, Holds *Ground
	Hook          Hook
}

// Ground is a reason to keep an object, in words for its user.
type Ground struct{ Reason string }

// Hook is the hook that an object is in the way of.
type Hook struct {
	// Asks says that a delete policy covers the object, and Explicit that the chart spells before-hook-creation out.
	Asks, Explicit bool
	// Installs says that it is part of an install, and Repeats that an earlier try at this install has failed.
	Installs, Repeats bool
	// Applies says that its revision is server-side, where Helm applies a hook onto whatever it finds.
	Applies bool
	// Done says that the object is a Job or a Pod that has succeeded, and is as the hook wants it.
	Done bool
	// Found says that a hook has adopted the object, which was not a hook's before.
	Found bool
	// Unfit says that the object could not be changed into what the hook wants, and Disposable that it holds no data.
	Unfit, Disposable bool
}

// Fate is what happens to an object.
type Fate int

// The fates. A hook adopts what is kept in its way.
const (
	Delete Fate = iota
	Keep
	Refuse
)

// Verdict is a fate, and the reason that a user is told.
type Verdict struct {
	Fate   Fate
	Reason string
	// Routine marks what is kept as a matter of course, and needs no word.
	Routine bool
	// Spared marks what would go, but for what needs it or what it holds.
	Spared bool
}

var keepAsUsual = Verdict{Fate: Keep, Routine: true}

func keep(reason string) Verdict   { return Verdict{Fate: Keep, Reason: reason} }
func spare(reason string) Verdict  { return Verdict{Fate: Keep, Reason: reason, Spared: true} }
func refuse(reason string) Verdict { return Verdict{Fate: Refuse, Reason: reason} }

// Holder reports whether deleting an object of a kind deletes other things too.
func Holder(kind schema.GroupKind) bool { return slices.Contains(holders, kind) }

// holders are in the order in which their fates depend on each other.
var holders = []schema.GroupKind{kube.ClaimKind, kube.VolumeKind, kube.CRDKind, kube.NamespaceKind}

const keptByPolicy = "it has the annotation " + apply.PolicyAnnotation

// Rule decides whether an object may be deleted.
func Rule(c Case) Verdict {
	switch c.Occasion {
	case InHooksWay:
		return c.inHooksWay()
	case HookEnded:
		return c.hookEnded()
	}
	switch {
	case c.Owner == AHook, c.Owner == AnotherRelease && (c.Offered != "" || c.Heir.Release != ""):
		return keepAsUsual
	case c.Owner == AnotherRelease, c.Owner == AnotherTool:
		return keep("it belongs to " + c.OwnerName + " now")
	case c.Owner == Nobody && (!c.Applied || !c.Unbroken && !c.Written):
		return keep("nothing shows that this release has made it")
	case c.Keep, c.Policy && (c.Occasion == Uninstall || c.Owner == Nobody):
		return keep(keptByPolicy)
	case c.Adopted && c.Needed == nil:
		return keep("it was there before the revision that adopted it")
	case c.Heir.Unsure:
		return spare("the release " + c.Heir.Release + " cannot be rendered yet, and may have it")
	case c.Heir.Release == SomeHeir:
		return spare("a release that is not selected has takeOwnership, and may want it")
	case c.Heir.Release != "":
		return keepAsUsual
	}
	return c.unlessNeeded()
}

// Heir is another release of the stack that has an object, or is to. Unsure says that this cannot be told yet.
type Heir struct {
	Release string
	Unsure  bool
}

// HoldsData reports whether an object of a kind is worth keeping for a release that only may want it.
func HoldsData(kind schema.GroupKind) bool { return Holder(kind) || kind == kube.SecretKind }

// SomeHeir stands for a release of which nothing is known.
const SomeHeir = "?"

func (c Case) unlessNeeded() Verdict {
	switch {
	case c.Needed != nil:
		return spare(c.Needed.Reason)
	case c.Holds != nil:
		return spare(c.Holds.Reason)
	}
	return Verdict{Fate: Delete}
}

func (c Case) hookEnded() Verdict {
	switch {
	case c.Kind == kube.CRDKind:
		return keepAsUsual
	case !Holder(c.Kind):
		return Verdict{Fate: Delete}
	case c.Keep:
		return keep(keptByPolicy)
	case c.Hook.Found:
		return keep("it was there before the hook that adopted it")
	}
	return c.unlessNeeded()
}

func (c Case) inHooksWay() Verdict {
	h, holder, runs := c.Hook, Holder(c.Kind), c.Kind == kube.JobKind || c.Kind == kube.PodKind
	// Helm follows a failed install with an upgrade, which never meets what the install's hooks have left.
	leftOver := c.Owner == AHook && (h.Repeats || h.Installs && (holder || c.Keep) || c.Kind == kube.CRDKind)
	stranger := !leftOver && c.Owner != ThisRelease
	unasked, foreignCRD := stranger && !h.Asks, stranger && c.Kind == kube.CRDKind
	switch {
	case c.Owner == AnotherRelease:
		return refuse("it belongs to " + c.OwnerName + "; rename the hook's object")
	case unasked && h.Applies && runs && h.Done:
		return keep("it has succeeded and no delete policy covers it, so it does not run again")
	case (unasked || foreignCRD) && h.Applies && !runs && !h.Unfit:
		return keepAsUsual
	case foreignCRD:
		return refuse("a hook never replaces a CRD; move it to the chart's crds/")
	case unasked:
		return refuse("delete it, or give the hook the delete policy before-hook-creation")
	case runs && c.Keep && h.Repeats && h.Done:
		return keep(keptByPolicy + " and has succeeded, so it does not run again")
	case runs, h.Unfit && h.Disposable && !c.Keep:
		return Verdict{Fate: Delete}
	case leftOver, c.Keep && (holder || h.Installs), c.Kind == kube.CRDKind, c.Filled && c.Owner == ThisRelease:
		return keepAsUsual
	case !holder:
		return Verdict{Fate: Delete}
	case h.Installs, !h.Explicit, c.Owner != AHook, h.Found:
		return keep("replacing it would delete what it holds")
	}
	return c.unlessNeeded()
}
