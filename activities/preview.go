package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// namedDeletions bounds what one change names as destroyed.
const namedDeletions = 5

// preview plans a cluster's part of a wave, and keeps of that what a history may hold.
func (a *activities) preview(ctx context.Context, in protocol.PreviewInput) (seen protocol.ClusterPreview, _ error) {
	giveUp := time.Now().Add(time.Duration(in.Call.RetryFor))
	b, err := persist(ctx, in.Call, giveUp, false, func() (*bundle.Bundle, error) { return a.engine.Bundles.Load(ctx, in.Call.Bundle) })
	if err != nil {
		return seen, final(ctx, err)
	}
	identity, err := persist(ctx, in.Call, giveUp, false, func() (*bundle.Identity, error) { return a.identity(ctx, true) })
	calendar, windowsErr := hold.Read(in.Windows)
	if err = cmp.Or(err, fault.Mark(windowsErr, fault.Treatment{})); err != nil {
		return seen, final(ctx, err)
	}
	// An input's digest would confirm a guess at its values.
	mark := func(content []byte) string { return bundle.ID([]byte(identity.Secret()), content)[:12] }
	if in.Stack != nil {
		lost, _ := a.lostBy(ctx, *in.Stack) // Then more is shown than will be done.
		in.Except = append(in.Except, slices.Collect(maps.Keys(lost))...)
	}
	releases := slices.DeleteFunc(slices.Clone(b.Stack.Releases), func(r api.Release) bool {
		return r.State == api.StateIgnored || slices.Contains(in.Except, r.ID())
	})
	findings := a.ask(ctx, in.Call, releases, protocol.QuestionPlan, protocol.Terms{}, giveUp)
	a.showFreezes(ctx, in.Call, releases, in.Besides, findings)
	var freezes []protocol.Freeze
	certain := false
	for i, finding := range findings {
		if in.Redeploy && finding.Answer == protocol.AnswerNothing && releases[i].State != api.StateAbsent {
			finding.Answer = protocol.AnswerUpgrade
		}
		if finding.Answer == protocol.AnswerNothing {
			continue
		}
		change, deletions := changeOf(finding)
		content, _ := json.Marshal([]string{change.Release, change.Action, change.To, fmt.Sprint(finding.Revision), finding.Input, strings.Join(deletions, " ")}) // Texts always encode.
		seen.Changes, seen.Marks = append(seen.Changes, change), append(seen.Marks, mark(content))
		if change.Action == protocol.ActionUnknown || finding.Answer == protocol.AnswerRepair {
			continue
		}
		if certain = true; finding.Freeze != nil {
			freezes = append(freezes, *finding.Freeze)
		}
	}
	if certain {
		seen.Hold = hold.Decide(attemptOf(ctx).clock.now(), calendar, freezes)
	}
	if protocol.SortChanges(seen.Changes); len(seen.Changes) > in.Listed {
		seen.Changes, seen.More, seen.Marks = seen.Changes[:in.Listed], len(seen.Changes)-in.Listed, []string{mark([]byte(strings.Join(seen.Marks, "")))}
	}
	return seen, ctx.Err()
}

// changeOf also returns all the objects that the change deletes.
func changeOf(f protocol.Finding) (change api.Change, deletions []string) {
	change = api.Change{Release: f.ID(), Action: string(f.Answer), From: f.DeployedChart, To: strings.Trim(f.Chart+"-"+f.ChartVersion, "-")}
	for _, object := range f.Objects {
		if object.Change != protocol.ChangeDelete {
			continue
		}
		if deletions = append(deletions, object.Kind+"/"+object.Name); object.Destructive {
			change.Destroys = append(change.Destroys, object.Kind+"/"+object.Name)
		}
	}
	switch others := len(deletions) - len(change.Destroys); {
	case f.Failed():
		change.Action, change.Note = protocol.ActionUnknown, f.Error
	case f.Answer == protocol.AnswerUnverified && f.Revision == 0:
		change.Action, change.Note = string(protocol.AnswerInstall), f.Reason
	case f.Answer == protocol.AnswerUnverified:
		change.Action, change.Note = protocol.ActionUnknown, f.Reason
	case f.Answer == protocol.AnswerRepair:
		change.Note = f.Reason
	case f.Answer == protocol.AnswerUpgrade && others > 0:
		change.Note = "drops " + strings.Join(fewOf(slices.DeleteFunc(slices.Clone(deletions), func(name string) bool { return slices.Contains(change.Destroys, name) })), ", ")
	}
	change.Destroys, change.Note = fewOf(change.Destroys), protocol.Excerpt(strings.Join(strings.Fields(change.Note), " "), 300)
	return change, deletions
}

func fewOf(names []string) []string {
	if more := len(names) - namedDeletions; more > 0 {
		return append(names[:namedDeletions], fmt.Sprintf("%d more", more))
	}
	return names
}
