package view

import (
	"context"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/releaseutil"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/hook"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Deletions returns the judge of what may be deleted while a revision is applied.
// shipped has the keys of a mark's field of that name.
func (v *View) Deletions(ctx context.Context, body *record.Body, shipped []string) (deletion.Judge, error) {
	judge := deletion.Judge{Cluster: v.Cluster, Release: v.Release(body), RecordNamespace: v.Spec.RecordNamespace(), Shipped: map[string]string{}, Leaving: v.Leaving}
	if body.Info.Status != release.StatusPendingRollback {
		judge.Heir = v.Heir
	}
	for _, key := range shipped {
		judge.Shipped[key] = "the chart ships it in crds/"
	}
	for _, h := range body.Hooks {
		objects, err := v.Served(ctx, body, h.Manifest)
		if err != nil {
			return judge, err
		}
		for _, o := range objects {
			if deletion.Holder(o.Key().GroupKind) || hook.Lasts(h) && !o.Is(kube.JobKind, kube.PodKind) {
				judge.Shipped[o.Key().String()] = "the chart ships it as a hook"
			}
		}
		judge.Hooks = append(judge.Hooks, objects...)
	}
	var err error
	judge.Stays, err = v.Stored(ctx, body)
	return judge, err
}

// SupposeUninstalled has deletions judged as if the stack's other absent releases had gone.
func (v *View) SupposeUninstalled(stack api.Stack) {
	v.Leaving = map[apply.Release]bool{}
	for _, other := range stack.Releases {
		if other.State == api.StateAbsent && other.ID() != v.Spec.ID() {
			v.Leaving[apply.Release{Name: other.Name, Namespace: other.Namespace}] = true
			v.Leaving[apply.Release{Name: other.Name, Namespace: other.RecordNamespace()}] = true
		}
	}
}

// Dropped judges objects that a revision does not have, or is not to leave behind. written are its objects as applied.
func (v *View) Dropped(ctx context.Context, body *record.Body, shipped []string, objects []apply.Earlier, written []*unstructured.Unstructured) (deletion.Judge, []deletion.Item, error) {
	if len(objects) == 0 {
		return deletion.Judge{}, nil, nil
	}
	judge, err := v.Deletions(ctx, body, shipped)
	if err != nil {
		return judge, nil, err
	}
	items, err := v.judgeAll(ctx, judge, deletion.Items(deletion.Dropped, objects), written)
	return judge, items, err
}

// judgeAll judges items with what the ledger knows of those that wait, and warns of those that stay.
func (v *View) judgeAll(
	ctx context.Context, judge deletion.Judge, items []deletion.Item, written []*unstructured.Unstructured,
) ([]deletion.Item, error) {
	stored, err := v.Ledgers.Ledger(ctx)
	if err != nil {
		return nil, err
	}
	waiting := map[kube.Key]types.UID{}
	for _, o := range stored.Left {
		waiting[kube.Object{Unstructured: kube.Stub(o.APIVersion, o.Kind, o.Namespace, o.Name)}.Key()] = types.UID(o.UID)
	}
	for i, item := range items {
		items[i].WaitsAs = waiting[item.Key()]
	}
	items, err = judge.All(ctx, items, written)
	deletion.Warn(ctx, items...)
	return items, err
}

// Leftovers judges what waits for the commit of a release's newest record.
func (v *View) Leftovers(ctx context.Context, history record.History, books *ledger.Ledger) (deletion.Judge, []deletion.Item, error) {
	if !books.Deletes() {
		return deletion.Judge{}, nil, nil
	}
	newest := history.Newest()
	body, err := v.Body(ctx, newest)
	if err != nil {
		return deletion.Judge{}, nil, err
	}
	if books.Last().Verb == protocol.VerbUninstall {
		return v.Uninstalls(ctx, body, history)
	}
	change := &apply.Change{}
	if change.Target, err = v.Stored(ctx, body); err == nil {
		change.Earlier, err = v.Left(ctx, books.Left)
	}
	if err != nil {
		return deletion.Judge{}, nil, err
	}
	return v.Dropped(ctx, body, newest.MarkOrEmpty().Shipped, change.Dropped(), nil)
}

// Uninstalls judges all that a release's revisions may have left in the cluster. What the newest
// revision no longer has is judged as that revision would have: Helm does not touch it.
func (v *View) Uninstalls(ctx context.Context, body *record.Body, history record.History) (deletion.Judge, []deletion.Item, error) {
	judge, err := v.Deletions(ctx, body, history.Newest().MarkOrEmpty().Shipped)
	if err != nil {
		return judge, nil, err
	}
	if history.Newest().Status != release.StatusUninstalled {
		history = history.Reinstated()
	}
	earlier, err := v.Earlier(ctx, history, false)
	if err != nil {
		return judge, nil, err
	}
	spared, err := v.Served(ctx, body, sparedLists(body.Manifest))
	if err != nil {
		return judge, nil, err
	}
	hasPolicy := map[kube.Key]bool{}
	for _, o := range judge.Stays {
		hasPolicy[o.Key()] = deletion.HasPolicy(o.Unstructured)
	}
	for _, o := range spared {
		hasPolicy[o.Key()] = true
	}
	items := deletion.Items(deletion.Uninstall, (&apply.Change{Earlier: earlier}).Dropped())
	for i, item := range items {
		policy, inNewest := hasPolicy[item.Key()]
		_, shipped := judge.Shipped[item.Key().String()]
		if items[i].Case.Policy = policy || item.Case.Policy; !inNewest && shipped {
			items[i].Case.Occasion = deletion.Dropped
		}
	}
	judge.Stays = nil
	items, err = v.judgeAll(ctx, judge, items, nil)
	return judge, items, err
}

// sparedLists returns the documents of a manifest that are lists with a resource policy, which Helm extends to their items.
func sparedLists(manifest string) string {
	var spared []string
	for _, document := range releaseutil.SplitManifests(manifest) {
		var list unstructured.Unstructured
		if strings.Contains(document, "resource-policy") && yaml.Unmarshal([]byte(document), &list.Object) == nil && list.IsList() && deletion.HasPolicy(&list) {
			spared = append(spared, "---\n"+document+"\n")
		}
	}
	return strings.Join(spared, "")
}

// FormerRun reports whether a live object is a Job or a Pod of one of the release's hooks, and may make room for the target.
func (v *View) FormerRun(ctx context.Context, body *record.Body, change *apply.Change, o kube.Object, live *unstructured.Unstructured) (item deletion.Item, goes bool, err error) {
	if live == nil || !o.Is(kube.JobKind, kube.PodKind) || change.Release.Owns(live) {
		return item, false, nil
	}
	if was, err := change.WasOwnHook(o, live); !was {
		return item, false, err
	}
	judge, err := v.Deletions(ctx, body, nil)
	if err == nil {
		item, err = judge.One(ctx, deletion.Item{Object: o, Live: live, Case: deletion.Case{Occasion: deletion.InHooksWay, Hook: deletion.Hook{Asks: true}}})
	}
	return item, err == nil && item.Verdict.Fate == deletion.Delete, err
}
