package batch

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/inspect"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// moves finds the objects that go from one of a stack's releases to another. Such a one is handed over, whichever of
// the two comes first. It renders the other releases only once an object is dropped, or is found to be another's.
type moves struct {
	*Batch
	call protocol.Call
}

// begin returns the stack, and what is known of its manifests, locked.
func (m moves) begin(ctx context.Context) (api.Stack, *engine.Manifests, error) {
	release, err := m.Engine.Find(ctx, m.call)
	if err != nil {
		return api.Stack{}, nil, err
	}
	known := &m.manifests
	if !m.call.Run.StartedAt.IsZero() {
		known = &release.Run().Manifests
	}
	if known.Lock(); known.Contents == nil {
		known.Contents, known.Unrendered = map[string]*engine.Contents{}, map[string]time.Time{}
	}
	return release.Stack, known, nil
}

// heir finds the release that is to have an object which the call's release drops. What holds data also stays for one
// that uses it, or of which that cannot be known. offered names one that the object has stayed for before.
func (m moves) heir(ctx context.Context, key kube.Key, offered string) (heir deletion.Heir, _ error) {
	stack, known, err := m.begin(ctx)
	if err != nil {
		return heir, err
	}
	defer known.Unlock()
	precious, self := deletion.HoldsData(key.GroupKind), m.call.Release.ID()
	others := slices.DeleteFunc(slices.Clone(stack.Releases), func(r api.Release) bool { return r.ID() == self || !r.State.Present() })
	selected := slices.ContainsFunc(stack.Releases, func(r api.Release) bool { return r.ID() == offered && r.State != api.StateIgnored })
	ignored := slices.ContainsFunc(stack.Releases, func(r api.Release) bool { return r.ID() == offered })
	if offered != "" && !selected && (ignored || !m.call.Rules.Whole) {
		heir.Release = offered
	} else if m.call.Rules.Adopters && precious {
		heir.Release = deletion.SomeHeir
	}
	if len(others) == 0 {
		return heir, nil
	}
	if known.Changing == nil {
		if known.Changing, err = m.changing(ctx, stack); err != nil {
			return heir, err
		}
	}
	// One that stays as it is can have the object only if the two have taken it from each other. But it may use a claim.
	others = slices.DeleteFunc(others, func(r api.Release) bool {
		near := r.TakeOwnership || m.call.Release.TakeOwnership || deletion.Holder(key.GroupKind)
		return !near && !slices.Contains(known.Changing, r.ID())
	})
	if err := m.render(ctx, known, others); err != nil {
		return heir, err
	}
	for _, other := range others {
		uses := func(user kube.Object) bool { return key.GroupKind == kube.ClaimKind && deletion.Uses(user, key) }
		switch has := known.Contents[other.ID()]; {
		case has == nil && precious && heir.Release == "":
			heir = deletion.Heir{Release: other.ID(), Unsure: true}
		case has == nil:
		case has.Manifest[key]:
			return deletion.Heir{Release: other.ID()}, nil
		case precious && (has.Besides[key.String()] || slices.ContainsFunc(has.Users, uses)):
			heir = deletion.Heir{Release: other.ID()}
		}
	}
	return heir, nil
}

func (m moves) changing(ctx context.Context, stack api.Stack) ([]string, error) {
	var ids []string
	for _, release := range stack.Releases {
		if release.State.Present() {
			ids = append(ids, release.ID())
		}
	}
	all, _, err := m.list(ctx, m.call, ids)
	if err != nil {
		return nil, err
	}
	changing := []string{}
	for i, digest := range digests(ctx, all, func(one listed) bool { return one.History.Newest().Deployed() }) {
		// Values from the cluster may yet be written.
		reads := slices.ContainsFunc(all[i].Spec.Values, func(layer api.Values) bool { return layer.From != nil })
		// One that this run has changed may have taken an object since that was read.
		if digest == "" || !record.SameInput(digest, all[i].History.Newest().MarkOrEmpty().Digest) || reads || all[i].books.Last().By(m.call.Run.ID) {
			changing = append(changing, ids[i])
		}
	}
	return changing, nil
}

// givesUp is an apply.GivesUp.
func (m moves) givesUp(ctx context.Context, owner apply.Release, key kube.Key) (bool, *unstructured.Unstructured, error) {
	stack, known, err := m.begin(ctx)
	if err != nil {
		return false, nil, err
	}
	defer known.Unlock()
	i := slices.IndexFunc(stack.Releases, func(r api.Release) bool { return r.ID() == owner.String() && r.State != api.StateIgnored })
	if i < 0 {
		return false, nil, nil
	}
	err = m.render(ctx, known, stack.Releases[i:i+1])
	if has := known.Contents[owner.String()]; err != nil || has == nil || has.Manifest[key] {
		return false, nil, err
	}
	form, err := inspecting(ctx, m.Batch, m.call.For(owner.String()), func(s *inspect.Inspection) (*unstructured.Unstructured, error) {
		return s.LastForm(ctx, key)
	})
	return true, form, err
}

// rendersAgain is how soon a release that could not be rendered is tried again. Another may have brought what it lacks.
const rendersAgain = 2 * time.Second

func (m moves) render(ctx context.Context, known *engine.Manifests, releases []api.Release) error {
	releases = slices.DeleteFunc(slices.Clone(releases), func(r api.Release) bool {
		return known.Contents[r.ID()] != nil || time.Since(known.Unrendered[r.ID()]) < rendersAgain
	})
	contents, quiet := make([]*engine.Contents, len(releases)), warn.To(ctx, func(redact.Text) {})
	err := kube.Each(len(releases), func(i int) (err error) {
		id := releases[i].ID()
		contents[i], err = inspecting(quiet, m.Batch, m.call.For(id), func(s *inspect.Inspection) (*engine.Contents, error) {
			return s.Contents(quiet, known.Changing == nil || slices.Contains(known.Changing, id))
		})
		// A repository that is down must hold up no release but its own.
		if err != nil && (!fault.Classify(err).OfTheRoad() || fault.Classify(err).Reason == api.ReasonChart) {
			contents[i] = nil
			return nil
		}
		return err
	})
	for i := 0; err == nil && i < len(releases); i++ {
		if known.Contents[releases[i].ID()] = contents[i]; contents[i] == nil {
			known.Unrendered[releases[i].ID()] = time.Now()
		}
	}
	return err
}
