package draft

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/warn"
)

// installComplete is Helm's description of an install that has succeeded.
const installComplete = "Install complete"

// Revision is a revision that has not been stored.
type Revision struct {
	Body   *record.Body
	Labels map[string]string
	// Mark has no owner yet.
	Mark record.Mark
	// input and served are what the templates saw, if any were rendered.
	input  *Input
	served *kube.API
}

// Revision renders the revision that follows history, or copies an earlier one.
func (d *Drafter) Revision(ctx context.Context, history record.History, step protocol.DecisionStep) (*Revision, error) {
	decision := step.Decision
	r := &Revision{Mark: record.Mark{Verb: decision.Verb, Source: decision.Source, Outlasting: decision.Outlasting}}
	r.Mark.Origin, r.Mark.Automatic = protocol.OnRecord(d.originOf(history, step)), decision.Automatic
	var err error
	if decision.Source > 0 {
		err = d.copyInto(ctx, r, history)
	} else {
		err = d.renderInto(ctx, r, history, step)
	}
	if err != nil {
		return nil, err
	}
	r.Mark.ServerSide, r.Mark.Recreates = r.Body.ServerSide(), d.Recreates(history, decision.Source)
	r.Body.Revision, r.Mark.Repeats = decision.Revision, r.Mark.Verb == protocol.VerbInstall && history.RepeatsInstall()
	info := &r.Body.Info
	info.FirstDeployed, info.LastDeployed, info.Deleted = helmtime.Now(), helmtime.Now(), helmtime.Time{}
	switch r.Mark.Verb {
	case protocol.VerbInstall:
		info.Status, info.Description, r.Mark.Description = release.StatusPendingInstall, "Initial install underway", installComplete
	case protocol.VerbUpgrade:
		info.Status, info.Description, r.Mark.Description = release.StatusPendingUpgrade, "Preparing upgrade", "Upgrade complete"
	default:
		r.Mark.Description = fmt.Sprintf(record.RollbackTo, decision.Source)
		info.Status, info.Description = release.StatusPendingRollback, r.Mark.Description
	}
	if r.Mark.Verb != protocol.VerbRollback {
		r.Mark.Description, r.Mark.Tests = cmp.Or(d.Spec.Helm.Description, r.Mark.Description), d.testsOf(r.Body)
	}
	r.Mark.Run, r.Mark.Undoes, r.Mark.Chart = d.Run.ID, decision.Undoes, r.Body.Chart()
	if r.Mark.Claim, err = d.claimOf(ctx, history, decision); err != nil {
		return nil, err
	}
	if step.Asked != "" {
		r.Mark.Description += " (" + step.Asked + ")"
	}
	if base := history.Live(); len(base) > 0 && r.Mark.Verb != protocol.VerbInstall {
		if body, err := d.Body(ctx, base[0]); err == nil {
			info.FirstDeployed = body.Info.FirstDeployed
		} else if !errors.Is(err, record.ErrCorrupt) {
			return nil, err
		}
	}
	return r, nil
}

// originOf credits a revision to the person who has had the run try again, if one has.
func (d *Drafter) originOf(history record.History, step protocol.DecisionStep) api.Origin {
	origin := d.Run.Origin
	for _, order := range step.Orders {
		retries := order.Name == api.SignalRemediate && (order.Action == api.ActionRetry || order.Action == api.ActionUnblock)
		if retries && step.Asked == "asked "+protocol.Asker(order.Signal) && history.Newest().MarkOrEmpty().Owner.Run == d.Run.ID {
			origin.Actor, origin.Reason = cmp.Or(order.By, "an operator"), order.Reason
		}
	}
	return origin
}

// claimOf returns a new revision's claim. An undoing takes a takeover back, and a run with no stack commits none.
func (d *Drafter) claimOf(ctx context.Context, history record.History, decision protocol.Decision) (record.Claim, error) {
	if decision.Undoes {
		return history.Before(decision.Source + 1).Reinstated().Claim(), nil
	}
	if d.Run.Stack != "" || len(history.SinceUninstall()) == 0 {
		return d.NewClaim(history), nil
	}
	books, err := d.Ledger(ctx, history)
	if err != nil || !books.HasOpen() {
		return d.NewClaim(history), err
	}
	return books.Owner(history), nil
}

func (d *Drafter) testsOf(body *record.Body) record.Tests {
	switch {
	case !slices.ContainsFunc(body.Hooks, func(h release.Hook) bool { return slices.Contains(h.Events, release.HookTest) }):
		return record.TestsPassed
	case d.Spec.Test:
		return record.TestsDue
	}
	return ""
}

func (d *Drafter) copyInto(ctx context.Context, r *Revision, history record.History) error {
	source, ok := history.Find(r.Mark.Source)
	if !ok {
		return fault.Failf(api.ReasonMissing, "the release has no revision %d", r.Mark.Source)
	}
	body, err := d.Body(ctx, source)
	if err != nil {
		return err
	}
	r.Body, r.Labels, r.Mark.Digest = body.Reissue(), source.UserLabels(), source.MarkOrEmpty().Digest
	r.Mark.SecretPaths, r.Mark.Made = source.MarkOrEmpty().SecretPaths, source.MarkOrEmpty().Made
	if r.Body.ServerSide() && d.Spec.ForceReplace && r.Mark.Verb != protocol.VerbInstall {
		r.Body.SetMethod(false)
		warn.Printf(ctx, "revision %d was applied server-side, and its copy is applied client-side, as objects are to be replaced", source.Revision)
	} else if newest := history.Newest(); newest.MarkOrEmpty().ServerSide && !r.Body.ServerSide() {
		warn.Printf(ctx, "revision %d was applied server-side, and this copy of revision %d is applied client-side, as that was; serverSideApply: true goes back", newest.Revision, source.Revision)
	}
	r.Mark.Images, r.Mark.LookedUp = source.MarkOrEmpty().Images, view.LookedUp(source, body)
	if source.MarkOrEmpty().Tests == record.TestsPassed {
		r.Mark.Tests = record.TestsPassed
	}
	return nil
}

func (d *Drafter) renderInto(ctx context.Context, r *Revision, history record.History, step protocol.DecisionStep) error {
	in, err := d.Input(ctx, step.Chart)
	if err != nil {
		return err
	}
	if in.Chart.HasCRDs && d.Spec.CRDs != api.CRDsSkip {
		// Another worker may have just installed them.
		d.Discovery.Renew()
	}
	if r.served, err = d.Capabilities(ctx, in); err != nil {
		return err
	}
	if r.Body, err = d.Render(ctx, in, r.served, history, step.Decision.Revision, r.Mark.Verb == protocol.VerbInstall); err != nil {
		return err
	}
	r.input, r.Mark.Digest, r.Labels = in, in.Digest, history.SinceUninstall().Newest().UserLabels()
	r.Mark.SecretPaths, r.Mark.Made = in.secretPaths(), d.made(in)
	r.Mark.Images, r.Mark.LookedUp = d.images(r.Body), d.Secrets.LookedUp()
	maps.Copy(r.Labels, d.Spec.Helm.Labels)
	maps.DeleteFunc(r.Labels, func(_, value string) bool { return value == "null" })
	return d.SetMethod(ctx, r.Body, history)
}

// maxImages and maxImage bound what a mark says of a revision's images.
const maxImages, maxImage = 10, 200

func (d *Drafter) images(body *record.Body) (shown []string) {
	images := body.Images()
	if len(images) == 0 {
		return nil
	}
	masker := d.Secrets.Sensitive()
	for _, image := range images[:min(len(images), maxImages)] {
		shown = append(shown, protocol.Excerpt(masker.Apply(image), maxImage))
	}
	return shown
}

func (d *Drafter) made(in *Input) protocol.Made {
	made := protocol.Made{Provenance: d.Spec.Provenance, Content: in.Chart.FilesDigest, Stackless: d.Run.Stack == ""}
	made.Dependencies, made.Complete = in.Chart.Dependencies, in.Chart.ContentDigest
	if made.Overridden = made.Overridden || d.Run.Stack == ""; d.Spec.Chart.Ref != "" {
		made.Version, made.Archive = in.Chart.Version, in.Chart.Digest
	}
	return made
}

// maxSecretPaths bounds, in bytes, what a record's annotation spends on them.
const maxSecretPaths = 8 << 10

// secretPaths says where an input's values came from secret sources, so that a
// later diff can mask them when no input names them any more. Too many paths are
// shortened, which masks more; the empty path stands for all values.
func (in *Input) secretPaths() [][]string {
	tree := in.MergeSome(true)
	for _, depth := range []int{8, 2, 1} {
		paths := values.LeafPaths(tree, depth)
		if encoded, _ := json.Marshal(paths); len(encoded) <= maxSecretPaths && !in.Reuses { // Strings always marshal.
			return paths
		}
	}
	return [][]string{{}}
}

// MergeSome merges only the layers that are sensitive, or only the others.
func (in *Input) MergeSome(sensitive bool) map[string]any {
	tree, _ := values.Merge(in.helm, slices.DeleteFunc(slices.Clone(in.Layers), func(l api.Values) bool { return l.Sensitive != sensitive })) // All have been merged before.
	return tree
}
