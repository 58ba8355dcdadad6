package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/hook"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
)

// RecordPending makes the planned revision this workflow's: it renders and
// stores a new one, or takes an existing one over. Later steps read that
// record, so nothing is rendered twice.
func (s *Step) RecordPending(ctx context.Context, step protocol.PlanStep) (protocol.Revision, error) {
	ctx = s.underLock(ctx)
	asked := time.Now()
	history, err := s.plannedHistory(ctx, step.Plan)
	if err != nil {
		return protocol.Revision{}, err
	}
	plan, head := step.Plan, history.Newest()
	switch {
	case plan.Work == protocol.WorkClaim && head.Revision == plan.Revision:
		head, err = s.takeOver(ctx, head, plan)
	case plan.Work == protocol.WorkCreate && head.Revision == plan.Revision && head.OwnedBy(s.owner):
	case plan.Work == protocol.WorkCreate && head.Revision == plan.Revision-1 && !head.Open():
		head, err = s.createRecord(ctx, history, step)
	default:
		err = fault.Supersededf("someone else has changed the release: its newest revision is now %d, %s", head.Revision, cmp.Or(head.Status, "gone"))
	}
	if err != nil {
		return protocol.Revision{}, err
	}
	body, err := s.body(ctx, head)
	if err != nil {
		return protocol.Revision{}, err
	}
	revision := s.remaining(head, body, plan)
	s.fence(revision.Ref).Saw(head, asked)
	return revision, nil
}

// plannedHistory spares a new revision the second list, once: if someone has
// made one meanwhile, its number is taken and the next attempt looks again.
func (s *Step) plannedHistory(ctx context.Context, plan protocol.Plan) (record.History, error) {
	s.mu.Lock()
	history, fresh := s.planned, record.Fresh(s.plannedAt, 2*time.Second)
	s.planned, s.plannedAt = nil, time.Time{}
	s.mu.Unlock()
	if fresh && plan.Work == protocol.WorkCreate {
		return history, nil
	}
	return s.store.History(ctx)
}

// remaining says what is left to do for a record.
func (s *Step) remaining(head record.Head, body *record.Body, plan protocol.Plan) protocol.Revision {
	mark := head.MarkOrEmpty()
	revision := protocol.Revision{
		Ref: protocol.Ref{Number: head.Revision, UID: string(head.Meta.UID)}, Operation: plan.Operation, Chart: body.Chart(),
		Deployed: isDeployed(head), Resumed: plan.Work == protocol.WorkClaim && plan.Message != "",
	}
	event := func(name release.HookEvent) (event protocol.Event) {
		for _, h := range hook.Of(head, body, name) {
			event.Name, event.Settle = string(name), event.Settle || h.NeedsSettling()
			event.Hooks = append(event.Hooks, protocol.Hook{Title: h.Title(), Done: mark.Hooks[h.Key()].Phase == release.HookPhaseSucceeded})
		}
		return event
	}
	if !s.spec.DisableHooks && !revision.Deployed {
		pre, post := hook.Events(mark.Operation)
		revision.Pre, revision.Post = event(pre), event(post)
		_, revision.Applied = mark.Hooks[hook.Hook{Event: post}.Key()]
	}
	if s.spec.Test && mark.Operation != record.Uninstall && (mark.Tests == record.TestsDue || mark.Tests == record.TestsAgain) {
		revision.Test = event(release.HookTest)
	}
	return revision
}

// takeOver writes this workflow into a record as its owner, which fences the former one out.
func (s *Step) takeOver(ctx context.Context, head record.Head, plan protocol.Plan) (record.Head, error) {
	mark := head.MarkOrEmpty()
	mine := head.OwnedBy(s.owner)
	mark.Owner = s.owner
	switch {
	case plan.Operation == string(record.Uninstall) && (head.Status != release.StatusUninstalling || head.Mark == nil):
		body, err := s.body(ctx, head)
		if errors.Is(err, record.ErrCorrupt) {
			return head, fmt.Errorf("%w; deploy the release again, or delete its record %s by hand", err, head.Meta.Name)
		} else if err != nil {
			return head, err
		}
		mark.Was, mark.Description = head.Status, body.Info.Description
		mark.Operation, mark.Round, mark.Hooks = record.Uninstall, mark.Round+1, nil
		return s.rewrite(ctx, head, release.StatusUninstalling, &mark, func(body *record.Body) {
			body.Info.Deleted, body.Info.Description = helmtime.Now(), "Deletion in progress (or silently failed)"
		})
	case plan.Operation == protocol.OperationTest && mark.Tests != record.TestsAgain:
		mark.Tests, mark.Round, mark.Hooks = record.TestsAgain, mark.Round+1, nil
	case mine:
		return head, nil
	case head.Mark == nil || !head.Open() && mark.Tests != record.TestsDue && mark.Tests != record.TestsAgain:
		return head, fault.Supersededf("someone else has finished revision %d", head.Revision)
	}
	return s.store.SetMark(ctx, head, mark)
}

func (s *Step) createRecord(ctx context.Context, history record.History, step protocol.PlanStep) (record.Head, error) {
	draft, err := s.draft(ctx, history, step)
	if err != nil {
		return record.Head{}, err
	}
	change, err := s.change(ctx, draft.body, history)
	if err != nil {
		return record.Head{}, err
	}
	// Otherwise an object that a template makes only where its kind is served would be dropped, and deleted.
	if draft.served != nil && slices.ContainsFunc(change.Earlier, func(o apply.Earlier) bool { return !draft.served.Serves(o.GroupVersionKind()) }) {
		return record.Head{}, fault.Transientf("discovery", "discovery was incomplete while the chart was rendered")
	}
	if err := s.admitHooks(ctx, draft.body); err != nil {
		return record.Head{}, err
	}
	if err := s.noteObjects(ctx, draft, change, history); err != nil {
		return record.Head{}, err
	}
	return s.store.Create(ctx, draft.body, draft.labels, draft.mark)
}

// admitHooks refuses, before anything is applied, hooks that a confined worker could not create.
func (s *Step) admitHooks(ctx context.Context, body *record.Body) error {
	if len(s.cluster.AllowedNamespaces()) == 0 || s.spec.DisableHooks {
		return nil
	}
	for _, h := range body.Hooks {
		parsed, err := kube.Parse(h.Manifest)
		if err == nil {
			_, err = s.cluster.Resolve(ctx, parsed, s.release(body).Namespace)
		}
		if err != nil && !errors.Is(err, kube.ErrUnknownKind) {
			return err
		}
	}
	return nil
}

// draft is a revision that has not been stored.
type draft struct {
	body   *record.Body
	labels map[string]string
	mark   record.Mark
	// input and served are what the templates saw, if any were rendered.
	input  *input
	served *kube.API
}

func (s *Step) draft(ctx context.Context, history record.History, step protocol.PlanStep) (*draft, error) {
	plan := step.Plan
	d := &draft{mark: record.Mark{Owner: s.owner, Claim: s.newClaim(history), Operation: record.Operation(plan.Operation), Source: plan.Source}}
	var err error
	if plan.Source > 0 {
		err = s.copyInto(ctx, d, history)
	} else {
		err = s.renderInto(ctx, d, history, step)
	}
	if err != nil {
		return nil, err
	}
	d.body.Revision, d.mark.Repeats = plan.Revision, repeats(d.mark.Operation, history)
	info := &d.body.Info
	info.FirstDeployed, info.LastDeployed, info.Deleted = helmtime.Now(), helmtime.Now(), helmtime.Time{}
	switch d.mark.Operation {
	case record.Install:
		info.Status, info.Description, d.mark.Description = release.StatusPendingInstall, "Initial install underway", installComplete
	case record.Upgrade:
		info.Status, info.Description, d.mark.Description = release.StatusPendingUpgrade, "Preparing upgrade", "Upgrade complete"
	default:
		d.mark.Description = fmt.Sprintf("Rollback to %d", plan.Source)
		info.Status, info.Description = release.StatusPendingRollback, d.mark.Description
	}
	if d.mark.Operation != record.Rollback {
		d.mark.Description, d.mark.Tests = cmp.Or(s.spec.Helm.Description, d.mark.Description), s.testsOf(d.body)
	}
	if step.Asked != "" {
		d.mark.Description += " (" + step.Asked + ")"
	}
	if base := history.Live(); len(base) > 0 && d.mark.Operation != record.Install {
		if body, err := s.body(ctx, base[0]); err == nil {
			info.FirstDeployed = body.Info.FirstDeployed
		} else if !errors.Is(err, record.ErrCorrupt) {
			return nil, err
		}
	}
	return d, nil
}

func repeats(operation record.Operation, history record.History) bool {
	return operation == record.Install && len(history.SinceUninstall()) > 0
}

func (s *Step) testsOf(body *record.Body) record.Tests {
	switch {
	case !slices.ContainsFunc(body.Hooks, func(h release.Hook) bool { return slices.Contains(h.Events, release.HookTest) }):
		return record.TestsPassed
	case s.spec.Test:
		return record.TestsDue
	}
	return ""
}

func (s *Step) copyInto(ctx context.Context, d *draft, history record.History) error {
	source, ok := history.Find(d.mark.Source)
	if !ok {
		return fault.Permanentf("the release has no revision %d", d.mark.Source)
	}
	body, err := s.body(ctx, source)
	if err != nil {
		return err
	}
	d.body, d.labels, d.mark.Digest = body.Reissue(), source.UserLabels(), source.MarkOrEmpty().Digest
	d.mark.SecretPaths = source.MarkOrEmpty().SecretPaths
	if source.MarkOrEmpty().Tests == record.TestsPassed {
		d.mark.Tests = record.TestsPassed
	}
	return nil
}

func (s *Step) renderInto(ctx context.Context, d *draft, history record.History, step protocol.PlanStep) error {
	in, err := s.input(ctx, step.Chart)
	if err != nil {
		return err
	}
	if in.chart.HasCRDs && s.spec.CRDs != api.CRDsSkip {
		// Another worker may have just installed them.
		s.mu.Lock()
		s.since = time.Now()
		s.mu.Unlock()
	}
	if d.served, err = s.capabilities(ctx, in); err != nil {
		return err
	}
	if d.body, err = s.render(ctx, in, d.served, history, step.Plan.Revision, d.mark.Operation == record.Install); err != nil {
		return err
	}
	d.input, d.mark.Digest, d.labels = in, in.Digest, history.SinceUninstall().Newest().UserLabels()
	d.mark.SecretPaths = in.secretPaths()
	maps.Copy(d.labels, s.spec.Helm.Labels)
	maps.DeleteFunc(d.labels, func(_, value string) bool { return value == "null" })
	return nil
}

// newClaim is the run's stack, or for a run without one the claim that stands.
func (s *Step) newClaim(history record.History) record.Claim {
	if s.job.Run.Stack == "" {
		return history.Claim()
	}
	claim := record.Claim{Stack: s.job.Run.Stack, Environment: s.job.Run.Environment, Needs: s.spec.Needs}
	if claim.Environment != "" {
		claim.Cluster = s.job.Cluster
	}
	if s.spec.Namespace != s.spec.RecordNamespace() {
		claim.Namespace = s.spec.Namespace
	}
	return claim
}
