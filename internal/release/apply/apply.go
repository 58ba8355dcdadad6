// Package apply brings a release's live objects to its manifest. It deletes
// nothing: package deletion does.
package apply

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// Change is the move from earlier revisions to a target. Its fields must not change once it is in use.
type Change struct {
	Cluster *kube.Cluster
	Release Release
	// Target holds each object once.
	Target []kube.Object
	// Earlier holds the objects of the last good revision and of all since, oldest first.
	Earlier []Earlier
	// Hooks returns the objects of the hooks of all the release's revisions. It may be nil.
	Hooks func() ([]kube.Object, error)
	// TitleOf says how another release holds an object that is annotated as its own. It may be nil.
	TitleOf func(context.Context, Release, kube.Object) (ledger.Title, error)
	// GivesUp may be nil.
	GivesUp GivesUp
	// Save may be nil. Adopted has the keys of the targets that were there before the release had them.
	Save    Saver
	Adopted []string
	// Undoes says that revisions are being taken back, and Displaced has what they have displaced, the oldest first.
	Undoes    bool
	Displaced []Displaced
	// Recreator knows how to replace what cannot be changed in place. It does so only with Recreates, and may otherwise be nil.
	Recreator Recreator
	Recreates bool
	// Foreseen is told of each object that a dry run would not simply change. It may be nil.
	Foreseen func(kube.Object, Way)
	// WouldAdopt is told of each live object that a dry run meets, and that no earlier revision has. It may be nil.
	WouldAdopt func(live *unstructured.Unstructured)

	TakeOwnership bool
	// CreatesNamespace lets the chart have a namespace that createNamespace has made.
	CreatesNamespace bool
	// Replace writes whole objects instead of patches.
	Replace bool
	// ServerSide has the apiserver apply them, and ForceConflicts lets it take fields from other managers.
	ServerSide, ForceConflicts bool
	// Returns says that the target is that of an earlier revision.
	Returns bool
	// Persevere goes on past an object that is refused, so that a rollback undoes all that it can.
	Persevere bool
	// Concedes lets it succeed although other managers keep their fields, as it must where nobody is there to force them.
	Concedes bool
	// DryRun has the apiserver judge each write without storing it.
	DryRun bool

	indexed  sync.Once
	forms    map[kube.Key][]merge.Form
	unbroken map[kube.Key]bool
	scalers  scalers
	// absent is as Apply has been told.
	absent map[kube.Key]bool
}

// GivesUp says whether another release of the run is to have an object no longer, and in which form it has last had it, if that is known.
type GivesUp func(context.Context, Release, kube.Key) (gives bool, form *unstructured.Unstructured, _ error)

// Earlier is an object as an earlier revision had it.
type Earlier struct {
	kube.Object
	// Applied is false if the revision may have failed before it wrote the object.
	Applied bool
	// Left says that only its name is known: it was dropped before the last good revision, and is still there.
	// Kept says that it is to stay for good, and Offered names the release that it has stayed for.
	Left, Kept bool
	Offered    string
	// Adopted says that the object was there before the revision, which has not been committed or is being taken back.
	Adopted bool
	// Unbroken says that the revision which Helm would start from has the object, and so has each since. Else
	// the release may have deleted it, and what has its name now may be somebody else's.
	Unbroken bool
}

func (c *Change) formsOf(o kube.Object) []merge.Form {
	c.indexed.Do(func() {
		c.forms, c.unbroken = map[kube.Key][]merge.Form{}, map[kube.Key]bool{}
		for _, e := range c.Earlier {
			c.unbroken[e.Key()] = e.Unbroken
			c.forms[e.Key()] = append(c.forms[e.Key()], merge.Form{Unstructured: e.Unstructured, Applied: e.Applied, NameOnly: e.Left})
		}
		c.scalers = findScalers(c.Target, c.Earlier)
	})
	return c.forms[o.Key()]
}

// Apply creates and patches the targets, kind after kind, and returns them as they
// are then. It tries to create the absent ones without reading them first. It is safe to repeat.
// It writes nothing if it can foresee a refusal.
func (c *Change) Apply(ctx context.Context, absent map[kube.Key]bool) ([]*unstructured.Unstructured, error) {
	c.absent = absent
	live := make([]*unstructured.Unstructured, len(c.Target))
	if err := kube.Each(len(c.Target), func(i int) (err error) {
		if !absent[c.Target[i].Key()] {
			live[i], err = c.Cluster.Get(kube.About(ctx, c.Target[i]), c.Target[i])
		}
		return err
	}); err != nil {
		return nil, err
	}
	if err := c.foresee(ctx, live); err != nil {
		return nil, err
	}
	if err := c.Save.save(ctx, live, func(i int) (Displaced, error) { return c.displaces(ctx, c.Target[i], live[i]) }); err != nil {
		return nil, err
	}
	refusals := make([]error, len(c.Target))
	err := kube.EachByKind(c.Target, func(i int) (err error) {
		if live[i], err = c.Converge(ctx, c.Target[i], live[i]); c.Persevere && Refused(err) {
			refusals[i], err = err, nil
		}
		return err
	})
	return live, cmp.Or(err, cmp.Or(refusals...))
}

// Converge brings one target about and returns the result. live is nil if there is none.
func (c *Change) Converge(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	ctx = kube.About(ctx, o)
	o, err := c.Release.Stamp(o)
	if err != nil {
		return nil, err
	}
	if live == nil {
		created, err := c.create(ctx, o, nil)
		if err == nil {
			return created, nil
		}
		// A repeated create can also be refused for the quota or the port that the first one took.
		if !exists(err) && !Refused(err) {
			return nil, err
		}
		var readErr error
		if live, readErr = c.Cluster.Get(ctx, o); readErr != nil {
			return nil, readErr
		}
		if live == nil {
			return nil, err
		}
	}
	switch err := c.mayChange(ctx, o, live); {
	case errors.Is(err, errBorrowed):
		warn.Printf(ctx, "%s stays with the release %s, which has adopted it and is still there", o, OwnerOf(live))
		return live, nil
	case err != nil:
		return nil, err
	}
	if live.GetDeletionTimestamp() != nil || expired(live) {
		held := ""
		if finalizers := live.GetFinalizers(); len(finalizers) > 0 {
			held = "; it is held by the finalizer " + strings.Join(finalizers, ", ")
		}
		return nil, fault.Transientf(fault.CauseTerminating, "%s is being deleted, and is created anew once it is gone%s", o, redact.Own(held))
	}
	way, err := c.writer().MigrateStored(ctx, o, live)
	if err != nil {
		return nil, err
	} else if way.Note != "" && c.DryRun {
		c.tell(o, way)
		return c.wanted(ctx, o, false)(live)
	} else if way.Note != "" {
		if live, err = c.Cluster.Get(ctx, o); err != nil || live == nil {
			return nil, cmp.Or(err, deletedMeanwhile(o))
		}
	}
	if c.Recreates && headless(live) && c.losesHeadlessness(o) {
		return c.recreate(ctx, o, live, "spec.clusterIP")
	}
	changed, err := c.change(ctx, o, live)
	if fields := c.immutableIn(err, o, live); fields != "" && c.Recreator != nil {
		return c.recreate(ctx, o, live, fields)
	}
	return changed, err
}

// replaces reports whether a target is written whole. An undoing leaves others' keys in a Secret or a ConfigMap.
func (c *Change) replaces(o kube.Object) bool { return c.Replace && !c.restores(o) }

func (c *Change) change(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if c.replaces(o) {
		return c.replace(ctx, o, live)
	}
	patched, err := c.Update(ctx, o, live)
	if Refused(err) && !c.ServerSide && !merge.BuiltIn(o.Unstructured) {
		// An operator may have changed a field for good, which Helm would never have tried to change back.
		if gently, gentleErr := patch(ctx, c.Cluster, o, live, c.DryRun, c.wanted(ctx, o, true)); !Refused(gentleErr) {
			if gentleErr == nil {
				warn.Printf(ctx, "%s keeps what others have changed in it, as the chart's values for that were refused: %v", o, err)
			}
			return gently, gentleErr
		}
	}
	if err == nil && o.GetKind() == "Service" && headless(patched) && !headless(o.Unstructured) {
		warn.Printf(ctx, "%s stays headless, as Kubernetes never changes a clusterIP; delete it and deploy with --redeploy to give it an address", o)
	}
	return patched, err
}

// exists reports whether a Create may have failed because the object is there.
func exists(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) }

func headless(service *unstructured.Unstructured) bool {
	return kube.Child(service.Object, "spec", "clusterIP") == "None" || kube.Child(service.Object, "spec", "clusterIPs", "0") == "None"
}

func (c *Change) replace(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	in, err := c.input(ctx, o, live)
	if err != nil {
		return nil, err
	}
	if replicas, asks := replicasOf(o.Unstructured); asks {
		setReplicas(in.Target, replicas)
	}
	in.Target.SetResourceVersion(live.GetResourceVersion())
	replaced, err := c.Cluster.Client(o).Update(ctx, in.Target, metav1.UpdateOptions{FieldManager: kube.FieldManager, DryRun: dryRunOption(c.DryRun)})
	if err != nil {
		return nil, redact.Errorf("replace %s: %w", o, err)
	}
	return replaced, nil
}

// Refused reports whether err is a no that asking again will not change.
func Refused(err error) bool { return err != nil && fault.Classify(err).Class == fault.ClassPermanent }

func dryRunOption(dryRun bool) []string {
	if dryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}

// Dropped returns the objects that an earlier revision had and the target has not, each in
// its newest form. One counts as applied if any of its forms was.
func (c *Change) Dropped() []Earlier {
	position := map[kube.Key]int{}
	for _, o := range c.Target {
		position[o.Key()] = -1
	}
	var dropped []Earlier
	for _, e := range c.Earlier {
		switch i, seen := position[e.Key()]; {
		case i < 0, e.GetName() == "", e.Kept:
		case seen:
			e.Applied = e.Applied || dropped[i].Applied
			dropped[i] = e
		default:
			position[e.Key()], dropped = len(dropped), append(dropped, e)
		}
	}
	return dropped
}
