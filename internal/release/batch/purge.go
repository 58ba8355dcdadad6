package batch

import (
	"context"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/foresight"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// abandoned returns, as each release's objects, the claims that its StatefulSets leave and the namespaces that were
// created for it. They are kept unless the call's rules say that it purges. With deletes it does that.
func (b *Batch) abandoned(ctx context.Context, call protocol.Call, releases []api.Release, deletes bool) ([]protocol.Finding, error) {
	var ids []string
	for _, spec := range releases {
		ids = append(ids, spec.ID())
	}
	all, _, err := b.list(ctx, call, ids)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	judge := deletion.Judge{Cluster: all[0].Cluster, Leaving: map[apply.Release]bool{}, Purged: map[string]bool{}}
	var claims, namespaces []kube.Object
	findings, of := make([]protocol.Finding, len(all)), map[kube.Key]int{}
	for i, one := range all {
		findings[i] = protocol.Finding{Name: one.Spec.Name, Namespace: one.Spec.Namespace}
		_, foreign := one.Ownership(one.History, protocol.GoalUninstall)
		if foreign != nil || one.Spec.State == api.StateIgnored || deletes && len(one.History) > 0 {
			continue
		}
		own, err := claimsOf(ctx, one)
		if err == nil && call.Rules.Purges {
			err = addRecords(ctx, one, judge.Purged)
		}
		if err != nil {
			return nil, masked(ctx, err, one.View)
		}
		for _, name := range []string{one.Spec.Namespace, one.Spec.RecordNamespace()} {
			judge.Leaving[apply.Release{Name: one.Spec.Name, Namespace: name}] = true
			if namespace := deletion.Namespace(name); one.Spec.CreateNamespace {
				if _, known := of[namespace.Key()]; !known {
					of[namespace.Key()], namespaces = i, append(namespaces, namespace)
				}
			}
		}
		for _, claim := range own {
			of[claim.Key()], claims = i, append(claims, claim)
		}
	}
	items, err := judge.Abandoned(ctx, append(claims, namespaces...), call.Rules.Purges)
	if err == nil && deletes {
		err = judge.Remove(ctx, deletion.Going(items))
	}
	for _, item := range items {
		change := protocol.ObjectChange{Kind: item.GetKind(), Namespace: item.GetNamespace(), Name: item.GetName(), Change: protocol.ChangeKeep}
		if change.Note = item.Verdict.Reason; item.Verdict.Fate == deletion.Delete {
			change.Change, change.Destructive = protocol.ChangeDelete, true
		}
		findings[of[item.Key()]].Objects = append(findings[of[item.Key()]].Objects, change)
	}
	return findings, err
}

// addRecords adds the UIDs of all the records that a release is known to have had.
func addRecords(ctx context.Context, one listed, uids map[string]bool) error {
	entries, err := one.AllEntries(ctx, one.books)
	for _, entry := range entries {
		uids[entry.UID] = entry.UID != ""
	}
	return err
}

// claimsOf asks the revisions of a release that is installed, and else the ledger.
func claimsOf(ctx context.Context, one listed) (claims []kube.Object, _ error) {
	if newest := one.History.Newest(); newest.Status == release.StatusUninstalled && newest.Mark == nil {
		return nil, nil // Helm has uninstalled it, and nobody has noted which claims were its own then.
	}
	if len(one.History) > 0 {
		ever, err := one.EverHad(ctx, one.History)
		if err != nil {
			return nil, err
		}
		return deletion.ClaimsLeftBy(ctx, one.Cluster, ever)
	}
	asker := record.Claim{Stack: one.Run.Stack, Environment: one.Run.Environment}
	for i := 0; one.books.Stack == asker.String() && i < len(one.books.Claims); i++ {
		left := one.books.Claims[i]
		claims = append(claims, deletion.Claim(left.Namespace, left.Name))
		claims[i].SetUID(types.UID(left.UID))
	}
	return claims, nil
}

// addPurge shows an approver what is deleted after the uninstalls.
func (b *Batch) addPurge(ctx context.Context, call protocol.Call, releases []api.Release, findings []protocol.Finding) error {
	left, err := Persist(ctx, b, func() ([]protocol.Finding, error) { return b.abandoned(ctx, call, releases, false) })
	foresight.AddAbandoned(findings, left)
	return err
}
