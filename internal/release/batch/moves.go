package batch

import (
	"cmp"
	"context"
	"slices"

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
	if known.Lock(); known.Keys == nil {
		known.Keys = map[string]map[kube.Key]bool{}
	}
	return release.Stack, known, nil
}

func present(release api.Release) bool {
	return cmp.Or(release.State, api.StatePresent) == api.StatePresent
}

// heir names the release that is to have an object which the call's release drops. What holds data also stays for one
// that has takeOwnership, and of which that cannot be known.
func (m moves) heir(ctx context.Context, key kube.Key) (heir string, _ error) {
	stack, known, err := m.begin(ctx)
	if err != nil {
		return "", err
	}
	defer known.Unlock()
	precious, self := deletion.Holder(key.GroupKind), m.call.Release.ID()
	if m.call.Rules.Adopters && precious {
		heir = deletion.SomeHeir
	}
	others := slices.DeleteFunc(slices.Clone(stack.Releases), func(r api.Release) bool { return r.ID() == self || !present(r) })
	if len(others) == 0 {
		return heir, nil
	}
	if known.Changing == nil {
		if known.Changing, err = m.changing(ctx, stack); err != nil {
			return "", err
		}
	}
	others = slices.DeleteFunc(others, func(r api.Release) bool { return !slices.Contains(known.Changing, r.ID()) })
	if err := m.render(ctx, known, others); err != nil {
		return "", err
	}
	for _, other := range others {
		if keys := known.Keys[other.ID()]; keys[key] {
			return other.ID(), nil
		} else if keys == nil && other.TakeOwnership && precious {
			heir = other.ID()
		}
	}
	return heir, nil
}

func (m moves) changing(ctx context.Context, stack api.Stack) ([]string, error) {
	var ids []string
	for _, release := range stack.Releases {
		if present(release) {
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

// givesUp reports whether an object's owner is one of the run's releases, and is to have it no longer.
func (m moves) givesUp(ctx context.Context, owner apply.Release, key kube.Key) (bool, error) {
	stack, known, err := m.begin(ctx)
	if err != nil {
		return false, err
	}
	defer known.Unlock()
	i := slices.IndexFunc(stack.Releases, func(r api.Release) bool { return r.ID() == owner.String() && r.State != api.StateIgnored })
	if i < 0 {
		return false, nil
	}
	err = m.render(ctx, known, stack.Releases[i:i+1])
	keys := known.Keys[owner.String()]
	return keys != nil && !keys[key], err
}

func (m moves) render(ctx context.Context, known *engine.Manifests, releases []api.Release) error {
	releases = slices.DeleteFunc(slices.Clone(releases), func(r api.Release) bool { _, has := known.Keys[r.ID()]; return has })
	keys, quiet := make([]map[kube.Key]bool, len(releases)), warn.To(ctx, func(redact.Text) {})
	err := kube.Each(len(releases), func(i int) (err error) {
		keys[i], err = inspecting(quiet, m.Batch, m.call.For(releases[i].ID()), func(s *inspect.Inspection) (map[kube.Key]bool, error) {
			return s.Keys(quiet)
		})
		// A repository that is down must hold up no release but its own.
		if err != nil && (!fault.Classify(err).OfTheRoad() || fault.Classify(err).Reason == api.ReasonChart) {
			keys[i] = nil
			return nil
		}
		return err
	})
	for i := 0; err == nil && i < len(releases); i++ {
		known.Keys[releases[i].ID()] = keys[i]
	}
	return err
}
