package inspect

import (
	"context"
	"maps"
	"slices"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/record"
)

// namesAtOnce bounds the releases that a list's selector names.
const namesAtOnce = 100

// Namespace is some releases of one namespace, as two requests have found them. Their ledgers need no other.
type Namespace struct {
	Name     string
	Leases   lease.Listing
	Releases []Listed
}

// Listed is one of them. Locked says that a run is not done with it.
type Listed struct {
	*Inspection
	History record.History
	Locked  bool
}

// InEachNamespace reads releases of one cluster, and calls do for each of their namespaces, side by side.
func InEachNamespace(ctx context.Context, driver record.Driver, releases []*Inspection, do func(Namespace) error) error {
	byNamespace := map[string][]*Inspection{}
	for _, s := range releases {
		byNamespace[s.Spec.RecordNamespace()] = append(byNamespace[s.Spec.RecordNamespace()], s)
	}
	names := slices.Sorted(maps.Keys(byNamespace))
	return kube.Each(len(names), func(i int) error {
		namespace, err := readNamespace(ctx, driver, names[i], byNamespace[names[i]])
		if err != nil {
			return err
		}
		return do(namespace)
	})
}

func readNamespace(ctx context.Context, driver record.Driver, name string, releases []*Inspection) (Namespace, error) {
	var names []string
	for i := 0; i < len(releases) && len(releases) <= namesAtOnce; i++ {
		names = append(names, releases[i].Spec.Name)
	}
	var histories map[string]record.History
	var leases lease.Listing
	cluster := releases[0].Cluster
	if err := kube.Together(
		func() (err error) { histories, err = record.All(ctx, cluster, driver, name, names...); return err },
		func() (err error) { leases, err = lease.List(ctx, cluster, name); return err },
	); err != nil {
		return Namespace{}, err
	}
	namespace := Namespace{Name: name, Leases: leases}
	for _, s := range releases {
		namespace.Releases = append(namespace.Releases, Listed{s, histories[name+"/"+s.Spec.Name], s.lock.Listed(leases) != nil})
	}
	return namespace, nil
}

// Earlier returns the earlier of two stamps, of which either may be missing.
func Earlier(a, b uint64) uint64 {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
