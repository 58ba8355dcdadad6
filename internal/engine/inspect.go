package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/lease"
	"github.com/helmflow/helmflow/internal/protocol"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// shownRevisions bounds the history in a status.
const shownRevisions = 10

// Inspect answers a question about the release.
func (s *Step) Inspect(ctx context.Context, question protocol.Question) (protocol.Finding, error) {
	s.last()
	switch question {
	case protocol.QuestionPlan:
		return s.Plan(ctx)
	case protocol.QuestionDrift, protocol.QuestionCorrect:
		return s.Drift(ctx, question == protocol.QuestionCorrect)
	case protocol.QuestionRender:
		return s.dryRun(ctx)
	case protocol.QuestionResolve:
		finding := s.finding()
		fetched, err := s.fetch(ctx, protocol.Chart{})
		if err == nil {
			finding.Chart, finding.ChartVersion, finding.ChartDigest = fetched.Name, fetched.Version, fetched.Digest
		}
		return finding, err
	}
	return s.status(ctx, question == protocol.QuestionNotes)
}

func (s *Step) finding() protocol.Finding {
	return protocol.Finding{Name: s.spec.Name, Namespace: s.spec.Namespace}
}

// survey reads the release's history and its lock.
func (s *Step) survey(ctx context.Context) (finding protocol.Finding, history record.History, holder *lease.Holder, err error) {
	err = kube.Together(
		func() (err error) { history, err = s.store.History(ctx); return err },
		func() (err error) { holder, err = s.lock.Peek(ctx, nil); return err },
	)
	finding = s.finding()
	finding.Revision, finding.Stack = history.Newest().Revision, history.Claim().Stack
	if holder != nil {
		finding.LockedBy = holder.Run
	}
	return finding, history, holder, err
}

func (s *Step) status(ctx context.Context, withNotes bool) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	shown := shownRevisions
	if withNotes {
		shown = 1
	}
	for _, head := range history[max(len(history)-shown, 0):] {
		info := protocol.RevisionInfo{Revision: head.Revision, Status: head.Status.String(), Updated: head.Written(), Run: head.MarkOrEmpty().Owner.Run}
		switch body, err := s.body(ctx, head); {
		case errors.Is(err, record.ErrCorrupt):
			info.Description = record.ErrCorrupt.Error()
		case err != nil:
			return finding, err
		default:
			// Helm's own descriptions can quote a Secret.
			info.Chart, info.Updated, info.Description = body.Chart(), body.Info.LastDeployed.Time, s.Mask(body.Info.Description)
			if finding.DeployedChart = info.Chart; withNotes {
				finding.Notes = body.Info.Notes
			}
		}
		finding.History = append(finding.History, info)
	}
	return finding, nil
}

// dryRun returns the record that a deploy would make.
func (s *Step) dryRun(ctx context.Context) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	l := &locking{Step: s, history: history}
	if s.spec.Helm.UpgradeOnly && len(history.SinceUninstall()) == 0 {
		return finding, l.noDeployedReleases()
	}
	finding.Revision++
	ctx = warn.To(ctx, func(text string) { finding.Warnings = append(finding.Warnings, s.Mask(text)) }) // Only rendering warns here.
	d, err := s.draft(ctx, history, protocol.PlanStep{Plan: protocol.Plan{Operation: string(l.nextOperation()), Revision: finding.Revision}})
	if err != nil {
		return finding, err
	}
	// As in Helm, a dry run installs no CRDs; unlike there, the kinds that they define are no error.
	change, err := s.change(ctx, d.body, history)
	if err == nil {
		_, err = change.Check(ctx, true)
	}
	if err != nil && !errors.Is(err, kube.ErrUnknownKind) {
		return finding, err
	}
	d.body.Info.Description = cmp.Or(s.spec.Helm.Description, "Dry run complete")
	finding.Record, err = d.body.JSON()
	return finding, err
}

// Owned lists the releases that a stack has claimed. Where it may not look at
// the whole cluster, it looks in the given namespaces.
func (e *Engine) Owned(ctx context.Context, job protocol.Job, namespaces []string) ([]protocol.Finding, error) {
	cluster, err := e.Cluster(job.Context)
	if err != nil {
		return nil, err
	}
	var histories map[string]record.History
	if allowed := cluster.AllowedNamespaces(); len(allowed) > 0 {
		namespaces = allowed
	} else if histories, err = record.All(ctx, cluster, e.Driver, ""); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	if histories == nil {
		histories = map[string]record.History{}
		for _, namespace := range namespaces {
			some, err := record.All(ctx, cluster, e.Driver, namespace)
			if err != nil {
				return nil, err
			}
			maps.Copy(histories, some)
		}
	}
	var owned []protocol.Finding
	for _, id := range slices.Sorted(maps.Keys(histories)) {
		newest := histories[id].Newest()
		// Only the newest record counts: a release that another tool has since upgraded is no longer the stack's to remove.
		claim := newest.MarkOrEmpty().Claim
		if claim.Stack != job.Run.Stack || claim.Environment != job.Run.Environment || claim.Cluster != "" && claim.Cluster != job.Cluster {
			continue
		}
		finding := protocol.Finding{Name: newest.Name, Namespace: newest.Meta.Namespace, Revision: newest.Revision, Stack: claim.Stack, Needs: claim.Needs}
		if claim.Namespace != "" {
			finding.Namespace, finding.StorageNamespace = claim.Namespace, newest.Meta.Namespace
		}
		owned = append(owned, finding)
	}
	return owned, nil
}
