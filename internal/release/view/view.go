// Package view reads one release on a cluster: its records, its objects, and what
// would have to be done about them. The steps and the inspections share it.
package view

import (
	"context"
	"errors"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/deletion"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// View is one release on one cluster, as one run sees it.
type View struct {
	Cluster *kube.Cluster
	// Spec has its defaults filled in.
	Spec    api.Release
	Records record.Reader
	Ledgers interface {
		Ledger(context.Context) (*ledger.Ledger, error)
	}
	Secrets *Secrets
	Pods    *pods.Reader
	Run     protocol.Run
	Rules   protocol.Rules
	Turn    precedence.Turn
	// Now is by the clock of the run's Temporal.
	Now func() time.Time
	// Mended finds out which rejected sets the run no longer asks for in whole. It may be nil.
	Mended func(context.Context) ([]string, error)
	// AwaitsOperator finds out whether a release of the run has left something that is Finalized. It may be nil.
	AwaitsOperator func(context.Context) (bool, error)
	// Heir names another release of the run that is to have an object, and GivesUp says whether one is to have it no
	// longer. Both may be nil.
	Heir    func(_ context.Context, _ kube.Key, offered string) (deletion.Heir, error)
	GivesUp apply.GivesUp
	// Entry is the cluster's name in the run's environment.
	Entry string
	// Address names the release to any command.
	Address string
	// Receivers are those of the run's stack that a ledger may keep.
	Receivers []api.Receiver
	// WaveSoak is the soak of the run's stack.
	WaveSoak *api.Soak
	// Leaving has the other releases that are supposed to be uninstalled.
	Leaving map[apply.Release]bool
}

// Body reads a payload, and learns what in it must be masked.
func (v *View) Body(ctx context.Context, head record.Head) (*record.Body, error) {
	body, err := v.Records.Body(ctx, head)
	if err == nil {
		v.Secrets.AddRecord(body)
	}
	return body, err
}

// Mask returns a message without the values that are known of the release and its run.
func (v *View) Mask(message redact.Text) string { return v.Secrets.masker(v.Spec).Message(message) }

// LastGood returns the newest revision in history that is known to have worked and has not been taken back, or 0.
func (v *View) LastGood(ctx context.Context, history record.History) (int, error) {
	stored, err := v.Ledgers.Ledger(ctx)
	if err != nil {
		return 0, err
	}
	for _, head := range slices.Backward(history.SinceUninstall()) {
		worked := head.Deployed() || head.Status == release.StatusSuperseded
		if !worked || stored.Bad(head) || stored.Abandoned(head) {
			continue
		}
		switch body, err := v.Body(ctx, head); {
		case errors.Is(err, record.ErrCorrupt):
		case err != nil:
			return 0, err
		case body.Good(), head.MarkOrEmpty().Was == release.StatusDeployed: // An uninstall has overwritten its description.
			return head.Revision, nil
		}
	}
	return 0, nil
}

// RollbackSource returns the revision that a rollback copies: the one asked for, or else the last good one.
// That is one before the newest, unless orNewest is set.
func (v *View) RollbackSource(ctx context.Context, history record.History, asked int, orNewest bool) (int, error) {
	if _, ok := history.Find(asked); ok {
		return asked, nil
	} else if asked > 0 {
		return 0, fault.Failf(api.ReasonMissing, "the release has no revision %d", asked)
	}
	if newest := history.Newest(); newest.MarkOrEmpty().Was != "" && !newest.Deployed() {
		history = history.Reinstated() // It is the uninstall that is taken back.
	} else if !orNewest {
		history = history.Before(history.Newest().Revision)
	}
	source, err := v.LastGood(ctx, history)
	if err == nil && source == 0 {
		err = fault.Failf(api.ReasonMissing, "the release has no earlier good revision to roll back to")
	}
	return source, err
}

// NotInstalled is the error for a release that must exist and does not.
func (v *View) NotInstalled() error {
	if v.Spec.Helm.UpgradeOnly {
		return fault.Failf(api.ReasonMissing, "%q has no deployed releases; add --install to install it", v.Spec.Name)
	}
	return fault.Failf(api.ReasonMissing, "there is no release %s in the namespace %s", v.Spec.Name, v.Spec.RecordNamespace())
}

// Ownership says how the run stands to the stack that has the release, or why it may not touch it.
func (v *View) Ownership(history record.History, goal protocol.Goal) (decide.Ownership, error) {
	return decide.Own(history.Claim(), record.Claim{Stack: v.Run.Stack, Environment: v.Run.Environment}, goal, v.Spec.TakeOwnership)
}

// TakesOver reports whether a deploy makes the release its stack's.
func (v *View) TakesOver(history record.History) bool {
	ownership, _ := v.Ownership(history, protocol.GoalDeploy)
	return ownership != decide.Stays
}

// WarnOfMove says aloud that a deploy takes the release from another stack.
func (v *View) WarnOfMove(ctx context.Context, history record.History) {
	if ownership, _ := v.Ownership(history, protocol.GoalDeploy); ownership == decide.Moves { // A refusal is reported where it stops the work.
		warn.Printf(ctx, "it moves here from the stack %s", history.Claim())
	}
}

// NewClaim is the run's stack, or for a run without one the claim that stands.
func (v *View) NewClaim(history record.History) record.Claim {
	if v.Run.Stack == "" {
		return history.Claim()
	}
	claim := record.Claim{Stack: v.Run.Stack, Environment: v.Run.Environment, Needs: v.Spec.Needs}
	if claim.Environment != "" {
		claim.Cluster = v.Entry
	}
	if v.Spec.Namespace != v.Spec.RecordNamespace() {
		claim.Namespace = v.Spec.Namespace
	}
	return claim
}
