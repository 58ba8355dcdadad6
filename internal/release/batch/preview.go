package batch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/run/foresight"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// namedDeletions bounds what one change names as destroyed.
	namedDeletions = 5
	// marksForEach is how many marks a cluster may have for each change that it may list.
	marksForEach = 4
)

// fact is a part of a change that an approval holds for. news is how it reads if it was not shown.
type fact struct{ news, content string }

// Preview plans a cluster's part of a wave, and keeps of that what a history may hold.
func (b *Batch) Preview(ctx context.Context, in protocol.PreviewInput, identity *bundle.Identity) (seen protocol.ClusterPreview, _ error) {
	loaded, err := b.bundle(ctx, in.Call)
	if err != nil {
		return seen, err
	}
	calendar, err := hold.Read(in.Call.Rules.Windows)
	if err != nil {
		return seen, fault.Permanentf("windows: %w", err)
	}
	// An input's digest would confirm a guess at its values.
	mark := func(content []byte) string { return bundle.ID([]byte(identity.Secret()), content)[:12] }
	releases := slices.DeleteFunc(slices.Clone(loaded.Stack.Releases), func(r api.Release) bool {
		return r.State == api.StateIgnored || slices.Contains(in.Except, r.ID())
	})
	findings := b.ask(ctx, in.Call, releases, protocol.QuestionPlan, protocol.Terms{})
	b.showFreezes(ctx, in.Call, releases, in.Besides, findings)
	// What may begin is decided on each release's own plan, which is not yet judged with the others.
	alone := slices.Clone(findings)
	foresight.Together(releases, findings, needsAmong(releases))
	if in.Call.Rules.Purges {
		if err := b.addPurge(ctx, in.Call, releases, findings); err != nil {
			return seen, err
		}
	}
	var freezes []protocol.Freeze
	seen.Passes = map[string]string{}
	certain, compares := false, in.Stale && !slices.ContainsFunc(in.Marks, func(mark string) bool { return strings.HasPrefix(mark, protocol.AllMarks) })
	for i, finding := range findings {
		if in.Redeploy && finding.Answer == protocol.AnswerNothing && releases[i].State != api.StateAbsent {
			finding.Answer = protocol.AnswerUpgrade
		}
		if finding.Answer == protocol.AnswerNothing {
			continue
		}
		before := len(seen.Marks)
		change, facts := changeOf(finding)
		for _, fact := range facts {
			marked := mark(fmt.Appendf(nil, "%q %q %q %q", change.Release, change.Action, fact.news, fact.content))
			seen.Marks = append(seen.Marks, marked)
			if compares && change.Unshown == "" && !slices.Contains(in.Marks, marked) {
				change.Unshown = fact.news
			}
		}
		approved := in.Approves == nil || in.Approves(seen.Marks[before:])
		if in.Passes && approved && passes(alone[i], slices.Contains(in.Refused, finding.ID())) {
			seen.Passes[finding.ID()] = engine.Pass(identity.Secret()+in.Call.Leave.Secret, finding.ID(), finding.Revision, finding.Input)
		}
		seen.Changes = append(seen.Changes, change)
		if change.Action == protocol.ActionUnknown || finding.Answer == protocol.AnswerRepair {
			continue
		}
		certain = true
		if finding.Freeze != nil {
			freezes = append(freezes, *finding.Freeze)
		}
	}
	if certain {
		seen.Hold = hold.Decide(b.Now(), calendar, freezes)
	}
	if len(seen.Changes) > in.Listed || len(seen.Marks) > marksForEach*in.Listed {
		seen.Marks = []string{protocol.AllMarks + mark([]byte(strings.Join(seen.Marks, "")))}
	}
	protocol.SortChanges(seen.Changes)
	if len(seen.Changes) > in.Listed {
		seen.Changes, seen.More = seen.Changes[:in.Listed], len(seen.Changes)-in.Listed
	}
	return seen, ctx.Err()
}

// passes reports whether a release may do what a plan has found. One that could not be planned may be installed,
// as that destroys nothing. Any other is planned again when its turn has come, and only then left to fail by itself.
func passes(f protocol.Finding, refused bool) bool {
	if f.Failed() || f.Answer == protocol.AnswerUnverified {
		return !f.Unreachable && (f.Revision == 0 || refused && f.Input != "")
	}
	return true
}

func changeOf(f protocol.Finding) (change api.Change, facts []fact) {
	change = api.Change{Release: f.ID(), Action: string(f.Answer), From: f.DeployedChart, To: strings.Trim(f.Chart+"-"+f.ChartVersion, "-")}
	facts = []fact{{"this change", change.To}, {"other values", f.Input}, {fmt.Sprintf("it replaces revision %d", f.Revision), ""}}
	var drops, repairs, moves []string
	for _, object := range f.Objects {
		switch name := object.Kind + "/" + object.Name; {
		case object.Change == protocol.ChangeRecreate:
			if facts = append(facts, fact{"it recreates " + name, object.Namespace}); object.PodsStop {
				name += " (its pods stop)"
			}
			change.Recreates = append(change.Recreates, name)
		case object.Change == protocol.ChangeMove:
			moves = append(moves, name+" to "+object.To)
		case object.Change == protocol.ChangeDelete && object.Destructive:
			change.Destroys, facts = append(change.Destroys, name), append(facts, fact{"it deletes " + name, object.Namespace})
		case f.Answer == protocol.AnswerUninstall: // Its revision says which they are.
		case object.Change == protocol.ChangeDelete:
			drops, facts = append(drops, name), append(facts, fact{"it deletes " + name, object.Namespace})
		case f.Answer == protocol.AnswerRepair:
			repairs, facts = append(repairs, name), append(facts, fact{"it changes " + name, object.Namespace})
		}
	}
	switch {
	case f.Failed():
		change.Action, change.Note = protocol.ActionUnknown, f.Error
	case f.Answer == protocol.AnswerUnverified && f.Revision == 0:
		change.Action, change.Note = string(protocol.AnswerInstall), f.Reason
	case f.Answer == protocol.AnswerUnverified:
		change.Action, change.Note = protocol.ActionUnknown, f.Reason
	case f.Answer == protocol.AnswerRepair:
		change.Note = strings.TrimSuffix(f.Reason+": "+strings.Join(fewOf(slices.Concat(drops, repairs)), ", "), ": ")
	case f.Answer == protocol.AnswerUpgrade && len(drops) > 0:
		change.Note = "drops " + strings.Join(fewOf(drops), ", ")
	}
	change.Note = protocol.OneLine(protocol.Joined("; ", change.Note, protocol.Labelled("moves ", strings.Join(fewOf(moves), ", "))), 300)
	change.Destroys, change.Recreates = fewOf(change.Destroys), fewOf(change.Recreates)
	change.Images, change.Vars = fewShifts(f.Images), fewShifts(f.Vars)
	change.Fails = protocol.OneLine(cmp.Or(strings.Join(f.Fails, "; "), protocol.Labelled("it is blocked by ", f.BlockedBy), strings.Join(f.MayFail, "; ")), 300)
	if f.Freeze != nil {
		change.Frozen = hold.In(time.UTC).Describe(*f.Freeze)
	}
	return change, facts
}

// fewShifts bounds them, since the changes of a whole fleet go into one history.
func fewShifts(all []api.Shift) (few []api.Shift) {
	const most, longest = 8, 80
	for _, shift := range all[:min(len(all), most)] {
		few = append(few, api.Shift{
			Name: protocol.OneLine(shift.Name, longest), From: protocol.OneLine(shift.From, longest), To: protocol.OneLine(shift.To, longest),
			NewName: protocol.OneLine(shift.NewName, longest),
		})
	}
	if len(all) > most {
		few = append(few, api.Shift{Name: fmt.Sprintf("%d more", len(all)-most)})
	}
	return few
}

// needsAmong returns what each release needs, by position.
func needsAmong(releases []api.Release) [][]int {
	position, needs := map[string]int{}, make([][]int, len(releases))
	for i, release := range releases {
		position[release.ID()] = i
	}
	for i, release := range releases {
		for _, id := range release.Needs {
			if j, found := position[id]; found {
				needs[i] = append(needs[i], j)
			}
		}
	}
	return needs
}

func fewOf(names []string) []string {
	if more := len(names) - namedDeletions; more > 0 {
		return append(names[:namedDeletions], fmt.Sprintf("%d more", more))
	}
	return names
}
