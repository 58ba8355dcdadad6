package inspect

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/freeze"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Owned lists the releases that a stack has claimed, besides the listed ones. Where it may not look at the whole
// cluster, it looks in the given namespaces.
func Owned(
	ctx context.Context, e *engine.Engine, call protocol.Call, namespaces []string, listed []api.Release,
) ([]protocol.Finding, error) {
	ctx = kube.ReadOnly(ctx)
	cluster, err := e.Cluster(call.Context)
	if err != nil {
		return nil, err
	}
	histories := map[string]record.History{}
	if err := everywhere(cluster, namespaces, func(namespace string) error {
		some, err := record.All(ctx, cluster, e.Driver, namespace)
		maps.Copy(histories, some)
		return err
	}); err != nil {
		return nil, err
	}
	for _, release := range listed {
		delete(histories, release.RecordNamespace()+"/"+release.Name)
	}
	var owned []protocol.Finding
	books := ledgers{cluster, map[string]lease.Listing{}}
	for _, id := range slices.Sorted(maps.Keys(histories)) {
		newest := histories[id].Newest()
		// Only the newest record counts: a release that another tool has since upgraded is no longer the stack's to remove.
		claim := newest.MarkOrEmpty().Claim
		if claim.Stack != call.Run.Stack || claim.Environment != call.Run.Environment || claim.Cluster != "" && claim.Cluster != call.Cluster {
			continue
		}
		switch committed, err := books.hasCommitted(ctx, histories[id], claim); {
		case err != nil:
			return nil, err
		case !committed:
			continue
		}
		owned = append(owned, named(newest))
	}
	return owned, nil
}

// Owners returns the stack of each release, or the last that it has had, since Helm wipes a claim. It is empty for one that has
// had none, or whose records may not be read.
func Owners(ctx context.Context, e *engine.Engine, releases []api.Release) ([]string, error) {
	cluster, err := e.Cluster("")
	if err != nil {
		return nil, err
	}
	byNamespace := map[string][]int{}
	for i, release := range releases {
		byNamespace[release.RecordNamespace()] = append(byNamespace[release.RecordNamespace()], i)
	}
	owners, namespaces := make([]string, len(releases)), slices.Collect(maps.Keys(byNamespace))
	return owners, kube.Each(len(namespaces), func(n int) error {
		if cluster.Admit(namespaces[n]) != nil {
			return nil //nolint:nilerr // No run can touch those either.
		}
		var ledgers map[string]*ledger.Ledger
		histories, err := record.All(ctx, cluster, e.Driver, namespaces[n])
		for _, i := range byNamespace[namespaces[n]] {
			id := namespaces[n] + "/" + releases[i].Name
			owners[i] = histories[id].Reinstated().Claim().Stack
			if owners[i] == "" && ledgers == nil && err == nil {
				ledgers, _, err = lease.Ledgers(ctx, cluster, namespaces[n], "")
			}
			if owners[i] == "" && ledgers[id] != nil {
				owners[i] = ledgers[id].LastStack().Stack
			}
		}
		if apierrors.IsForbidden(err) {
			return nil
		}
		return err
	})
}

// everywhere reads the whole cluster, as the empty namespace, or where it may not, some namespaces.
func everywhere(cluster *kube.Cluster, namespaces []string, read func(namespace string) error) error {
	if allowed := cluster.AllowedNamespaces(); len(allowed) > 0 {
		namespaces = allowed
	} else if err := read(""); !apierrors.IsForbidden(err) || len(namespaces) == 0 {
		return err
	}
	for _, namespace := range namespaces {
		if err := read(namespace); err != nil {
			return err
		}
	}
	return nil
}

// named returns the release that a record is the newest of.
func named(newest record.Head) protocol.Finding {
	claim := newest.MarkOrEmpty().Claim
	finding := protocol.Finding{Name: newest.Name, Namespace: newest.Meta.Namespace, Revision: newest.Revision, Stack: claim.Stack, Needs: claim.Needs}
	if claim.Namespace != "" {
		finding.Namespace, finding.StorageNamespace = claim.Namespace, newest.Meta.Namespace
	}
	return finding
}

// Locate returns the release that has its records in the namespace of a name, or else the one that has its objects there.
// If it finds neither, or several, it returns the name.
func Locate(ctx context.Context, e *engine.Engine, call protocol.Call, name api.Release) (api.Release, error) {
	ctx = kube.ReadOnly(ctx)
	cluster, err := e.Cluster(call.Context)
	if err != nil {
		return name, err
	}
	var found []api.Release
	search := func(namespace string) error {
		histories, err := record.All(ctx, cluster, e.Driver, namespace, name.Name)
		for _, history := range histories {
			records := history.Newest().Meta.Namespace
			objects := cmp.Or(history.Claim().Namespace, history.Newest().MarkOrEmpty().Claim.Namespace, records)
			if records == name.Namespace || objects == name.Namespace {
				found = append(found, api.Release{Name: name.Name, Namespace: objects, StorageNamespace: records})
			}
		}
		return err
	}
	err = search(name.Namespace)
	if err == nil && found == nil {
		err = everywhere(cluster, []string{name.Namespace}, search)
	}
	if len(found) != 1 || found[0].Namespace == found[0].StorageNamespace {
		return name, err
	}
	return found[0], err
}

// Known answers protocol.QuestionInstalled and protocol.QuestionKnown. namespaces are as in Owned. For a single namespace it reads
// only that one's ledgers, but still lists all records: a release's may lie in another.
// With no stack, what is known includes protocol.AnyRelease of each namespace that has had a freeze.
func Known(ctx context.Context, e *engine.Engine, in protocol.InspectInput, namespaces []string) (known []protocol.Finding, _ error) {
	ctx = kube.ReadOnly(ctx)
	cluster, err := e.Cluster(in.Call.Context)
	if err != nil {
		return nil, err
	}
	stack := record.Claim{Stack: in.Call.Run.Stack, Environment: in.Call.Run.Environment}.String()
	gone, found := in.Question == protocol.QuestionKnown, map[string]protocol.Finding{}
	ofStack := func(e ledger.Entry) bool { return e.Claim().String() == stack }
	readLedgers := func(namespace string) error {
		books, frozen, err := lease.Ledgers(ctx, cluster, namespace, freeze.Board)
		for _, namespace := range frozen {
			found[namespace] = protocol.Finding{Namespace: namespace}
		}
		for id, stored := range books {
			if gone && (stack == "" || slices.ContainsFunc(stored.Entries, ofStack)) {
				namespace, name, _ := strings.Cut(id, "/")
				found[id] = protocol.Finding{Namespace: namespace, Name: name}
			}
		}
		if err != nil || !gone || stack != "" {
			return err
		}
		logged, err := freeze.Logged(ctx, cluster, namespace)
		for _, namespace := range logged {
			found[namespace+"/"+protocol.AnyRelease] = protocol.Finding{Namespace: namespace, Name: protocol.AnyRelease}
		}
		return err
	}
	if in.Namespace != "" {
		namespaces, err = []string{in.Namespace}, readLedgers(in.Namespace)
	} else {
		err = everywhere(cluster, namespaces, readLedgers)
	}
	if err != nil {
		return nil, err
	}
	err = everywhere(cluster, namespaces, func(namespace string) error {
		histories, err := record.All(ctx, cluster, e.Driver, namespace)
		for id, history := range histories {
			release := named(history.Newest())
			_, had := found[id]
			within := slices.Contains([]string{"", release.Namespace, history.Newest().Meta.Namespace}, in.Namespace)
			if had || within && (gone || len(history.SinceUninstall()) > 0) && (stack == "" || history.Claim().String() == stack) {
				found[id] = release
			}
		}
		return err
	})
	for _, id := range slices.Sorted(maps.Keys(found)) {
		known = append(known, found[id])
	}
	return known, err
}

// ledgers reads those of any release, with one request for each namespace.
type ledgers struct {
	cluster  *kube.Cluster
	listings map[string]lease.Listing
}

// hasCommitted reports whether a claim is more than a takeover that has never succeeded, and none is under way.
func (l ledgers) hasCommitted(ctx context.Context, history record.History, claim record.Claim) (_ bool, err error) {
	name, namespace := history.Newest().Name, history.Newest().Meta.Namespace
	if _, read := l.listings[namespace]; !read {
		if l.listings[namespace], err = lease.List(ctx, l.cluster, namespace); err != nil {
			return false, err
		}
	}
	lock := lease.New(l.cluster, namespace, name, record.Owner{}, 0)
	lock.Listed(l.listings[namespace])
	books, err := lock.Ledger(ctx)
	if err != nil {
		return false, err
	}
	books.Sync(history, ledger.Party{})
	owner := books.Owner(history)
	samePlace := owner.Environment == "" || owner.Environment == claim.Environment && owner.Cluster == claim.Cluster
	return books.Taker == "" && owner.Stack == claim.Stack && samePlace, nil
}
