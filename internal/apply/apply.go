// Package apply brings a release's live objects to its manifest.
package apply

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

// Change is the move from earlier revisions to a target.
type Change struct {
	Release Release
	Target  []kube.Object
	// Earlier holds the objects of the last good revision and of all since, oldest first.
	Earlier       []kube.Object
	TakeOwnership bool
	// Replace writes whole objects instead of patches.
	Replace bool
	// DryRun has the apiserver judge each write without storing it.
	DryRun bool
}

// Apply creates and patches the targets, kind after kind, and then removes what
// they no longer hold. It tries to create those at the positions absent without
// reading them first. It is safe to repeat.
func (c Change) Apply(ctx context.Context, cluster *kube.Cluster, absent []int) error {
	live := make([]*unstructured.Unstructured, len(c.Target))
	if err := kube.Each(len(c.Target), func(i int) (err error) {
		if _, isNew := slices.BinarySearch(absent, i); !isNew {
			live[i], err = cluster.Get(ctx, c.Target[i])
		}
		return err
	}); err != nil {
		return err
	}
	earlier := c.earlierByKey()
	if err := eachByKind(c.Target, func(i int) error {
		_, err := c.converge(ctx, cluster, c.Target[i], live[i], earlier[c.Target[i].Key()])
		return err
	}); err != nil {
		return err
	}
	_, _, err := c.Release.Remove(ctx, cluster, c.Dropped(), Keeps)
	return err
}

// Converge brings one target about and returns the result.
func (c Change) Converge(ctx context.Context, cluster *kube.Cluster, o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	return c.converge(ctx, cluster, o, live, c.formsOf(o))
}

// Guess returns what Converge would, as far as that can be known without the apiserver.
func (c Change) Guess(o kube.Object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	o, err := c.Release.Stamp(o)
	if err != nil || live == nil {
		return o.Unstructured, err
	}
	return PatchLocally(o, live, c.formsOf(o)...)
}

func (c Change) formsOf(o kube.Object) []kube.Object {
	key := o.Key()
	return slices.DeleteFunc(slices.Clone(c.Earlier), func(e kube.Object) bool { return e.Key() != key })
}

func (c Change) converge(ctx context.Context, cluster *kube.Cluster, o kube.Object, live *unstructured.Unstructured, earlier []kube.Object) (*unstructured.Unstructured, error) {
	o, err := c.Release.Stamp(o)
	if err != nil {
		return nil, err
	}
	if live == nil {
		created, err := cluster.Client(o).Create(ctx, o.Unstructured, metav1.CreateOptions{FieldManager: kube.FieldManager, DryRun: c.dryRun()})
		if err == nil {
			return created, nil
		}
		// A repeated create can also be refused for the quota or the port that the first one took.
		if class := fault.Classify(err).Class; !apierrors.IsAlreadyExists(err) && class != fault.ClassPermanent {
			return nil, fmt.Errorf("create %s: %w", o, err)
		}
		var readErr error
		if live, readErr = cluster.Get(ctx, o); readErr != nil {
			return nil, readErr
		}
		if live == nil {
			return nil, fmt.Errorf("create %s: %w", o, err)
		}
	}
	if err := c.mayChange(o, live, len(earlier) > 0); err != nil {
		return nil, err
	}
	if live.GetDeletionTimestamp() != nil {
		return nil, fault.Transientf("terminating", "%s is being deleted, and is created anew once it is gone", o)
	}
	return c.update(ctx, cluster, o, live, earlier)
}

func (c Change) update(ctx context.Context, cluster *kube.Cluster, o kube.Object, live *unstructured.Unstructured, earlier []kube.Object) (*unstructured.Unstructured, error) {
	if c.Replace {
		o.SetResourceVersion(live.GetResourceVersion())
		replaced, err := cluster.Client(o).Update(ctx, o.Unstructured, metav1.UpdateOptions{FieldManager: kube.FieldManager, DryRun: c.dryRun()})
		if err != nil {
			return nil, fmt.Errorf("replace %s: %w", o, err)
		}
		return replaced, nil
	}
	return Patch(ctx, cluster, o, live, earlier, c.DryRun)
}

func (c Change) dryRun() []string { return dryRunOption(c.DryRun) }

func dryRunOption(dryRun bool) []string {
	if dryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}

func (c Change) earlierByKey() map[kube.Key][]kube.Object {
	byKey := map[kube.Key][]kube.Object{}
	for _, o := range c.Earlier {
		byKey[o.Key()] = append(byKey[o.Key()], o)
	}
	return byKey
}

// Dropped returns the objects that an earlier revision had and the target has
// not, each in its newest form.
func (c Change) Dropped() []kube.Object {
	seen := map[kube.Key]bool{}
	for _, o := range c.Target {
		seen[o.Key()] = true
	}
	var dropped []kube.Object
	for _, o := range slices.Backward(c.Earlier) {
		if !seen[o.Key()] && o.GetName() != "" {
			seen[o.Key()] = true
			dropped = append(dropped, o)
		}
	}
	return dropped
}

// eachByKind runs do side by side within each run of one kind, and run after run.
func eachByKind(objects []kube.Object, do func(i int) error) error {
	for start := 0; start < len(objects); {
		end := start + 1
		for end < len(objects) && objects[end].GetKind() == objects[start].GetKind() {
			end++
		}
		if err := kube.Each(end-start, func(i int) error { return do(start + i) }); err != nil {
			return err
		}
		start = end
	}
	return nil
}
