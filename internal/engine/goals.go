package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/decide"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/ready"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// planGoal decides with the lock held and no revision open.
func (l *locking) planGoal(ctx context.Context) (protocol.Plan, error) {
	newest := l.history.Newest()
	if l.in.Goal == protocol.GoalUninstall && len(l.history.SinceUninstall()) == 0 {
		return protocol.Plan{Work: protocol.WorkNone, Message: "it is not installed"}, l.purge(ctx, l.history)
	}
	if l.in.Goal != protocol.GoalDeploy && len(l.history) == 0 {
		return protocol.Plan{}, l.notInstalled()
	}
	// A run that died after its last status write may have left this undone.
	if len(l.abandoners) > 0 && newest.Mark != nil {
		if err := l.restoreTTLs(ctx, newest); err != nil {
			return protocol.Plan{}, err
		}
	}
	if isDeployed(newest) && (len(l.abandoners) > 0 || untidy(l.history)) {
		var err error
		if l.history, err = l.tidy(ctx, l.history); err != nil {
			return protocol.Plan{}, err
		}
	}
	switch l.in.Goal {
	case protocol.GoalDeploy:
		return l.planDeploy(ctx)
	case protocol.GoalRollback:
		return l.planRollback(ctx)
	case protocol.GoalRepeat:
		return l.create(ctx, l.nextOperation(), newest.Revision)
	case protocol.GoalUninstall:
		if err := l.awaitEarlierHooks(ctx); err != nil {
			return protocol.Plan{}, err
		}
		return l.claim(ctx, string(record.Uninstall), "")
	}
	plan := protocol.Plan{Work: protocol.WorkNone, Revision: newest.Revision}
	if l.repaired == "" {
		plan.Message = fmt.Sprintf("nothing was stuck: revision %d is %s", newest.Revision, newest.Status)
	}
	return plan, nil
}

func (l *locking) nextOperation() record.Operation {
	if l.history.EverDeployed() {
		return record.Upgrade
	}
	return record.Install
}

func (l *locking) planDeploy(ctx context.Context) (protocol.Plan, error) {
	same, err := l.matches(ctx, true)
	switch {
	case err != nil:
		return protocol.Plan{}, err
	case same:
		return l.planUnchanged(ctx)
	case l.spec.Helm.UpgradeOnly && len(l.history.SinceUninstall()) == 0:
		return protocol.Plan{}, l.noDeployedReleases()
	}
	operation := l.nextOperation()
	if operation == record.Install && l.spec.CreateNamespace && l.spec.Namespace != l.spec.RecordNamespace() {
		if err := l.createNamespace(ctx, l.spec.Namespace); err != nil {
			return protocol.Plan{}, err
		}
	}
	return l.create(ctx, operation, 0)
}

func (l *locking) noDeployedReleases() error {
	return fault.Permanentf("%q has no deployed releases; add --install to install it", l.spec.Name)
}

// planUnchanged finds what is left to do for a revision that matches the input.
func (l *locking) planUnchanged(ctx context.Context) (protocol.Plan, error) {
	newest := l.history.Newest()
	if l.claims() {
		mark := newest.MarkOrEmpty()
		mark.Claim = l.newClaim(l.history)
		var err error
		if l.history[len(l.history)-1], err = l.store.SetMark(ctx, newest, mark); err != nil {
			return protocol.Plan{}, err
		}
	}
	switch untested, err := l.untested(ctx); {
	case err != nil:
		return protocol.Plan{}, err
	case untested && newest.MarkOrEmpty().Tests == record.TestsDue:
		return l.claim(ctx, string(newest.Mark.Operation), "resumed: run "+newest.Mark.Owner.Run+" left the tests unfinished")
	case untested:
		return l.claim(ctx, protocol.OperationTest, "ran its tests")
	}
	plan, err := l.nothingButDrift(ctx)
	if plan.Message != "" && l.spec.Drift.Mode == api.DriftCorrect {
		plan.Work = protocol.WorkCorrect
	}
	return plan, err
}

// unchanged reports whether a deploy has nothing at all to write.
func (l *locking) unchanged(ctx context.Context, mayRender bool) (protocol.Plan, bool, error) {
	if l.spec.Helm.UpgradeOnly && len(l.history) == 0 {
		return protocol.Plan{}, false, l.noDeployedReleases()
	}
	if same, err := l.matches(ctx, mayRender); err != nil || !same || untidy(l.history) || l.claims() {
		return protocol.Plan{}, false, err
	}
	if untested, err := l.untested(ctx); err != nil || untested {
		return protocol.Plan{}, false, err
	}
	plan, err := l.nothingButDrift(ctx)
	return plan, err == nil && (plan.Message == "" || l.spec.Drift.Mode != api.DriftCorrect), err
}

// matches reports whether the newest revision is deployed and is what the input gives.
func (l *locking) matches(ctx context.Context, mayRender bool) (bool, error) {
	action := l.decide().Action
	if action != decide.Compare || !mayRender {
		return action == decide.Unchanged, nil
	}
	version := l.history.Newest().Meta.ResourceVersion
	if same, ok := l.same[version]; ok {
		return same, nil
	}
	body, err := l.body(ctx, l.history.Newest())
	if errors.Is(err, record.ErrCorrupt) || err == nil && body.Info.Status != release.StatusDeployed {
		return false, nil
	}
	if l.same[version], err = l.rendersTo(ctx, l.wanted, l.history); err != nil {
		return false, err
	}
	return l.same[version], nil
}

// moves reports whether the release is being taken from another stack.
func (l *locking) moves() bool {
	claim, run := l.history.Claim(), l.job.Run
	return claim.Stack != "" && run.Stack != "" && (claim.Stack != run.Stack || claim.Environment != run.Environment)
}

// claims reports whether the run must put its stack on record even if the release is unchanged. A stack
// that takes ownership does so of a release that has no owner too, or it could not be told from a rival.
func (l *locking) claims() bool {
	return l.moves() || l.spec.TakeOwnership && l.job.Run.Stack != "" && l.history.Claim().Stack == ""
}

func (l *locking) warnOfMove(ctx context.Context) {
	if claim := l.history.Claim(); l.moves() {
		warn.Printf(ctx, "it moves here from the stack %s", stackName(claim.Stack, claim.Environment))
	}
}

// untested reports whether tests are asked for and the newest revision has not passed them.
func (l *locking) untested(ctx context.Context) (bool, error) {
	newest := l.history.Newest()
	if tests := newest.MarkOrEmpty().Tests; !l.spec.Test || tests != "" {
		return l.spec.Test && tests != record.TestsPassed, nil
	}
	body, err := l.body(ctx, newest)
	return err == nil && slices.ContainsFunc(body.Hooks, func(h release.Hook) bool {
		return slices.Contains(h.Events, release.HookTest) && h.LastRun.Phase != release.HookPhaseSucceeded
	}), err
}

// nothingButDrift returns the plan of an unchanged release, whose message tells of drift if there is any.
func (l *locking) nothingButDrift(ctx context.Context) (protocol.Plan, error) {
	plan := protocol.Plan{Work: protocol.WorkNone, Revision: l.history.Newest().Revision}
	if mode := l.spec.Drift.Mode; mode == "" || mode == api.DriftOff {
		return plan, nil
	}
	drifts, err := l.drift(ctx, l.history.Newest())
	if len(drifts) > 0 {
		plan.Message = "drift: " + l.describe(drifts)
	}
	return plan, err
}

func (l *locking) planRollback(ctx context.Context) (protocol.Plan, error) {
	newest := l.history.Newest()
	mark := newest.MarkOrEmpty()
	nothing := protocol.Plan{Work: protocol.WorkNone, Revision: newest.Revision}
	// Repeating a rollback whose run died at the very end would undo it, or with a given revision do it twice.
	repeats := l.in.Revision > 0 || slices.Contains(l.abandoners, mark.Owner.Token) || l.in.Expect > 0 && newest.Revision > l.in.Expect
	if isDeployed(newest) && l.isMyRollback(mark) && repeats {
		nothing.Message = fmt.Sprintf("already rolled back to revision %d", mark.Source)
		return nothing, nil
	}
	source := l.in.Revision
	if _, ok := l.history.Find(source); source > 0 && !ok {
		return protocol.Plan{}, fault.Permanentf("the release has no revision %d", source)
	}
	if source == 0 {
		candidates := l.history
		if !l.in.IfBroken {
			candidates = candidates.Before(newest.Revision)
		}
		var err error
		switch source, err = l.lastGood(ctx, candidates); {
		case err != nil:
			return protocol.Plan{}, err
		case source == newest.Revision:
			return nothing, nil
		case source == 0:
			return protocol.Plan{}, fault.Permanentf("the release has no earlier good revision to roll back to")
		}
	}
	return l.create(ctx, record.Rollback, source)
}

func (l *locking) create(ctx context.Context, operation record.Operation, source int) (protocol.Plan, error) {
	if err := l.awaitEarlierHooks(ctx); err != nil {
		return protocol.Plan{}, err
	}
	previous, err := l.lastGood(ctx, l.history)
	return protocol.Plan{Work: protocol.WorkCreate, Operation: string(operation), Revision: l.history.Newest().Revision + 1, Source: source, Previous: previous}, err
}

func (l *locking) claim(ctx context.Context, operation, message string) (protocol.Plan, error) {
	newest := l.history.Newest()
	plan := protocol.Plan{Work: protocol.WorkClaim, Operation: operation, Revision: newest.Revision, Source: newest.MarkOrEmpty().Source, Message: message}
	var err error
	if operation != protocol.OperationTest && operation != string(record.Uninstall) {
		plan.Previous, err = l.lastGood(ctx, l.history.Before(newest.Revision))
	}
	return plan, err
}

// awaitEarlierHooks looks at the newest revision only: none is made while an earlier one's hook runs.
func (l *locking) awaitEarlierHooks(ctx context.Context) error {
	newest := l.history.Newest()
	if newest.Revision == 0 || isDeployed(newest) && newest.MarkOrEmpty().Was == "" {
		return nil
	}
	body, err := l.body(ctx, newest)
	if errors.Is(err, record.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	runner := l.hooks(body)
	runner.Patience = runner.Patience.Within(l.spec.Timeout)
	if err = runner.AwaitEarlier(ctx, newest, body, l.in.ReplaceHooks); errors.Is(err, ready.ErrTimeout) {
		return fmt.Errorf("%w; to replace it: helmflow remediate %s --action retry", err, l.spec.ID())
	}
	return err
}
