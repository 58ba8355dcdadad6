package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"helm.sh/helm/v3/pkg/releaseutil"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/deletion"
	"github.com/helmflow/helmflow/internal/hook"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/merge"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/ready"
	"github.com/helmflow/helmflow/internal/record"
)

// operatorTime bounds how long an uninstall keeps a release's operator alive for its own custom resources.
const operatorTime = time.Minute

// deletions returns the judge of what may be deleted while a revision is applied.
// shipped has the keys of a mark's field of that name.
func (s *Step) deletions(ctx context.Context, body *record.Body, shipped []string) (deletion.Judge, error) {
	judge := deletion.Judge{Cluster: s.cluster, Release: s.release(body), RecordNamespace: s.spec.RecordNamespace(), Shipped: map[string]string{}, Leaving: s.leaving}
	for _, key := range shipped {
		judge.Shipped[key] = "the chart ships it in crds/"
	}
	for _, h := range body.Hooks {
		objects, err := s.served(ctx, body, h.Manifest)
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
	judge.Stays, err = s.stored(ctx, body)
	return judge, err
}

// served returns those objects of a hook's manifest whose kinds the cluster has.
func (s *Step) served(ctx context.Context, body *record.Body, manifest string) ([]kube.Object, error) {
	parsed, _ := kube.Parse(manifest) // What does not parse was never created.
	return s.cluster.ResolveEarlier(ctx, parsed, s.release(body).Namespace)
}

// formerHooks returns a function that reads, once and only if need be, the objects of the hooks of a revision and of all before it.
func (s *Step) formerHooks(ctx context.Context, body *record.Body, history record.History) func() ([]kube.Object, error) {
	return sync.OnceValues(func() (all []kube.Object, err error) {
		bodies := []*record.Body{body}
		for _, head := range history {
			if earlier, err := s.body(ctx, head); err == nil {
				bodies = append(bodies, earlier)
			} else if !errors.Is(err, record.ErrCorrupt) {
				return nil, err
			}
		}
		for _, body := range bodies {
			for _, h := range body.Hooks {
				objects, err := s.served(ctx, body, h.Manifest)
				if err != nil {
					return nil, err
				}
				all = append(all, objects...)
			}
		}
		return all, nil
	})
}

// dropped judges objects that a revision does not have, or is not to leave behind. written are its objects as applied.
func (s *Step) dropped(ctx context.Context, body *record.Body, shipped []string, objects []apply.Earlier, written []*unstructured.Unstructured) (deletion.Judge, []deletion.Item, error) {
	if len(objects) == 0 {
		return deletion.Judge{}, nil, nil
	}
	judge, err := s.deletions(ctx, body, shipped)
	if err != nil {
		return judge, nil, err
	}
	items, err := judge.All(ctx, deletion.Items(deletion.Dropped, objects), written)
	deletion.Warn(ctx, items...)
	return judge, items, err
}

// uninstalls judges all that a release's revisions may have left in the cluster. What the newest
// revision no longer has is judged as that revision would have: Helm does not touch it.
func (s *Step) uninstalls(ctx context.Context, body *record.Body, history record.History) (deletion.Judge, []deletion.Item, error) {
	history = slices.Clone(history)
	newest := &history[len(history)-1]
	mark := newest.MarkOrEmpty()
	if mark.Was != "" {
		newest.Status = mark.Was
	}
	judge, err := s.deletions(ctx, body, mark.Shipped)
	if err != nil {
		return judge, nil, err
	}
	earlier, err := s.earlier(ctx, history)
	if err != nil {
		return judge, nil, err
	}
	spared, err := s.served(ctx, body, sparedLists(body.Manifest))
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
		if items[i].Case.Policy = policy || item.Case.Policy; !inNewest && judge.Shipped[item.Key().String()] != "" {
			items[i].Case.Occasion = deletion.Dropped
		}
	}
	judge.Stays = nil
	items, err = judge.All(ctx, items, nil)
	deletion.Warn(ctx, items...)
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

// DeleteObjects removes a release's objects, and waits for their finalizers.
func (s *Step) DeleteObjects(ctx context.Context, step protocol.RevisionStep) (protocol.Remarks, error) {
	ctx, o, history, err := s.ownWithHistory(ctx, step.Revision, true)
	if err != nil {
		return protocol.Remarks{}, err
	}
	judge, items, err := s.uninstalls(ctx, o.body, history)
	if err != nil {
		return protocol.Remarks{}, err
	}
	items = deletion.Going(items)
	// In Helm's order the operator would go before the custom resources that only it can finalize.
	finalized := slices.DeleteFunc(slices.Clone(items), func(item deletion.Item) bool {
		return merge.BuiltIn(item.Live) || len(item.Live.GetFinalizers()) == 0
	})
	if len(finalized) > 0 && len(finalized) < len(items) {
		if err := judge.Remove(ctx, finalized); err != nil {
			return protocol.Remarks{}, err
		}
		brief := s.patience.Within(api.Duration(s.patience.Left(2*operatorTime) / 2))
		if err := s.awaitGone(ctx, finalized, brief); err != nil && !errors.Is(err, ready.ErrTimeout) {
			return protocol.Remarks{}, err
		}
	}
	if err = judge.Remove(ctx, items); err == nil && *s.spec.Wait {
		err = s.awaitGone(ctx, items, s.patience)
	}
	return protocol.Remarks{}, err
}

func (s *Step) awaitGone(ctx context.Context, items []deletion.Item, patience ready.Patience) error {
	var objects []kube.Object
	var before []*unstructured.Unstructured
	for _, item := range items {
		objects, before = append(objects, item.Object), append(before, item.Live)
	}
	return ready.Until(ctx, s.cluster, objects, ready.Gone(before), patience)
}
