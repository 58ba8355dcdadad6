package freeze

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Choice is the releases that a person has chosen. Selection is empty for the whole stack.
type Choice struct {
	Scope     Scope
	Selection string
	Releases  []api.Release
	// Besides is as in Find.
	Besides []string
	// Namespaces are chosen as a whole, with what is installed there later. They are among Besides.
	Namespaces []string
}

// Impose freezes the releases, in place of the same person's earlier freeze of that choice. At no moment is one of them free in between.
func Impose(ctx context.Context, cluster *kube.Cluster, choice Choice, freeze protocol.Freeze) error {
	earlier, err := Find(ctx, cluster, choice.Releases, choice.Besides)
	if err != nil {
		return err
	}
	same := func(e entry) bool {
		return e.Scope == choice.Scope && e.Selection == choice.Selection && e.By == freeze.By
	}
	ids, own := byNamespace(choice.Releases), byNamespace(choice.Releases)
	for _, namespace := range choice.Namespaces {
		ids[namespace] = append(ids[namespace], anyIn(namespace))
	}
	if choice.Selection == protocol.WholeCluster && ids[Anchor] == nil {
		ids[Anchor] = []string{anyIn(Anchor)}
	}
	put := func(namespace string) (bool, error) {
		return rewrite(ctx, cluster, namespace, func(entries []entry) []entry {
			return append(slices.DeleteFunc(entries, same), entry{Freeze: freeze, Scope: choice.Scope, Selection: choice.Selection, Releases: ids[namespace]})
		})
	}
	var homes, homeless []string
	for _, namespace := range slices.Sorted(maps.Keys(ids)) {
		switch exists, err := put(namespace); {
		case own[namespace] == nil && !exists && (err == nil || outOfBounds(cluster, namespace, err)): // Find shows that it is not covered.
		case err != nil:
			return err
		case exists:
			homes = append(homes, namespace)
		default:
			homeless = append(homeless, ids[namespace]...)
		}
	}
	// The releases whose namespace does not exist yet are named in another.
	for homes = append(homes, choice.Besides...); len(homeless) > 0; homes = homes[1:] {
		if len(homes) == 0 {
			return fault.Failf(api.ReasonMissing, "none of the releases' namespaces exists, so a freeze has nowhere to lie: create one of them")
		}
		ids[homes[0]] = append(ids[homes[0]], homeless...)
		if exists, err := put(homes[0]); err != nil {
			return err
		} else if exists {
			break
		}
	}
	for namespace := range earlier {
		if _, written := ids[namespace]; !written {
			if _, err := rewrite(ctx, cluster, namespace, func(entries []entry) []entry { return slices.DeleteFunc(entries, same) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// Lift frees the releases from every freeze, whoever has set it. For a whole stack it removes that stack's freezes too.
func Lift(ctx context.Context, cluster *kube.Cluster, choice Choice, found Set) error {
	for namespace := range found {
		if _, err := rewrite(ctx, cluster, namespace, choice.without); err != nil {
			return err
		}
	}
	return nil
}

// Named returns what the freezes in the chosen namespaces name, which need not be installed.
func (c Choice) Named(found Set) (named []api.Release) {
	whole := c.Selection == protocol.WholeCluster
	for _, namespace := range c.Namespaces {
		if found[namespace] == nil {
			continue
		}
		for _, e := range *found[namespace] {
			ids := e.Releases
			if len(ids) == 0 && whole && (namespace == Anchor || !e.excepts(anyIn(namespace))) {
				ids = []string{anyIn(namespace)} // It holds only what is yet to come.
			}
			for _, id := range ids {
				if e.Lasts(time.Now()) && (whole || path.Dir(id) == namespace) {
					named = append(named, api.Release{Namespace: path.Dir(id), Name: path.Base(id), StorageNamespace: namespace})
				}
			}
		}
	}
	return named
}

func (c Choice) without(entries []entry) (left []entry) {
	chosen := map[string]bool{}
	for _, release := range c.Releases {
		chosen[release.ID()] = true
	}
	if c.Namespaces != nil {
		chosen[c.Selection] = true
	}
	for _, e := range entries {
		everything := e.Selection == protocol.WholeCluster || path.Base(e.Selection) == protocol.AnyRelease
		ofChosenNamespace := c.Namespaces != nil && e.Selection == c.Selection
		if c.Selection == "" && e.Scope == c.Scope || c.Selection == protocol.WholeCluster || ofChosenNamespace {
			continue
		}
		// A command without a stack cannot know whose release it is.
		if everything || e.Selection == "" && (e.Scope == c.Scope || c.Scope == Scope{} || slices.ContainsFunc(e.Releases, func(id string) bool { return chosen[id] })) {
			e.Except = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(e.Except, maps.Keys(chosen)))))
		}
		if e.Releases = slices.DeleteFunc(e.Releases, func(id string) bool { return chosen[id] }); len(e.Releases) > 0 || e.Selection == "" || everything {
			left = append(left, e)
		}
	}
	return left
}

// rewrite also drops what has run out.
func rewrite(ctx context.Context, cluster *kube.Cluster, namespace string, change func([]entry) []entry) (bool, error) {
	return board.Edit(ctx, cluster, namespace, func(stored *[]entry) *[]entry {
		var entries []entry
		if stored != nil {
			entries = slices.DeleteFunc(*stored, func(e entry) bool { return !e.Lasts(time.Now()) })
		}
		if entries = change(entries); len(entries) == 0 {
			return nil
		}
		return &entries
	})
}
