package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

type historyOptions struct {
	surveyFlags
	since, until moment
	diff         int
}

func newHistory(a *app) *cobra.Command {
	o := historyOptions{until: moment{endOfDay: true}}
	cmd := &cobra.Command{
		Use:   "history [NAMESPACE/NAME]",
		Short: "Show what has changed, when, and who has asked and approved",
		Long: `List the changes of one release, of a stack's or of a whole cluster's, the newest
first: revisions, uninstalls, repairs, corrections of drift and freezes. It asks
the clusters, so it works from any machine, and after Temporal has forgotten.`,
		Example: `  helmflow history -e production --since 2027-01-05 --until 2027-01-05
  helmflow history -A --cluster prod-eu --since 48h
  helmflow history prod-eu:shop/api --diff 7`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			release := strings.Join(args, "")
			switch {
			case release != "" && slices.ContainsFunc([]string{"all-namespaces", "selector"}, cmd.Flags().Changed):
				return control.Inputf("name a release, or choose some with -l or -A, but not both")
			case cmd.Flags().Changed("diff") && (release == "" || o.diff < 1):
				return control.Inputf("--diff takes a revision of one release: write NAMESPACE/NAME --diff NUMBER")
			case !o.until.IsZero() && o.until.Before(o.since.Time):
				return control.Inputf("--until lies before --since")
			case release == "":
				if err := impliesWhole(cmd, &o.target, &o.whole); err != nil {
					return err
				}
			}
			inStack := slices.ContainsFunc([]string{"environment", "all-environments", "file"}, cmd.Flags().Changed)
			return o.do(cmd.Context(), a, release, inStack || release == "" && !o.whole)
		},
	}
	o.add(cmd)
	addWhole(cmd, &o.whole)
	cmd.Flags().Var(&o.since, "since", "only changes from then on: "+momentUsage)
	cmd.Flags().Var(&o.until, "until", "only changes before then; a date includes its day")
	cmd.Flags().IntVar(&o.diff, "diff", 0, "compare this `revision` with the one before")
	return cmd
}

func (o *historyOptions) do(ctx context.Context, a *app, release string, inStack bool) (err error) {
	var all []*stackfile.Resolved
	if release, err = o.target.takeCluster(release); err == nil && inStack {
		all, err = o.load(ctx, a)
	}
	if err != nil {
		return err
	}
	s, err := a.connect(ctx, &o.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	stacks, err := o.stacks(ctx, s, release, all)
	if err != nil {
		return err
	}
	question, terms := protocol.QuestionHistory, protocol.Terms{Period: protocol.Period{Since: o.since.Time, Until: o.until.Time}, Revision: o.diff}
	if o.diff > 0 {
		question = protocol.QuestionDiff
	}
	ask := func(stack *control.Stack) ([]protocol.Finding, error) {
		// A stack's history goes on to those that it has pruned.
		if inStack && len(o.stack.Selectors) == 0 {
			if err := s.AddKnown(ctx, stack, protocol.QuestionKnown, ""); err != nil {
				return nil, err
			}
		}
		stack.Releases = slices.DeleteFunc(stack.Releases, func(r api.Release) bool {
			return inStack && release != "" && release != r.ID() && release != r.Name
		})
		return s.Ask(ctx, stack, question, terms)
	}
	findings, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
		findings, err := ask(stack)
		if err != nil && len(stacks) > 1 && len(stack.Releases) > 0 { // The other clusters' history is still wanted.
			return unanswered(stack, err), nil
		}
		return findings, err
	})
	if err != nil {
		return err
	}
	return o.show(a, release, findings)
}

func (o *historyOptions) stacks(ctx context.Context, s *session, release string, all []*stackfile.Resolved) (stacks []*control.Stack, err error) {
	for _, resolved := range all {
		request, err := s.request(resolved, api.OperationDeploy)
		if err != nil {
			return nil, err
		}
		for _, stack := range request.Stacks() {
			stacks = append(stacks, stack.Names())
		}
	}
	if all != nil {
		return stacks, nil
	}
	stacks = make([]*control.Stack, 1)
	if o.whole {
		stacks[0], err = s.wholeCluster(ctx, &o.target, protocol.QuestionKnown)
	} else {
		stacks[0], err = s.only(ctx, release, &o.target)
	}
	return stacks, err
}

func (o *historyOptions) show(a *app, release string, findings []protocol.Finding) error {
	changes, code := report.Changes(findings), exitOfFindings(findings)
	var unrecorded []string
	recorded := false
	for _, finding := range findings {
		switch {
		case finding.Failed():
			a.sayf("helmflow: %s%v", strings.TrimPrefix(finding.Cluster+":", ":"), control.FindingError(finding))
		case finding.Answer == protocol.AnswerUnrecorded:
			unrecorded = append(unrecorded, protocol.Joined(":", finding.Cluster, finding.ID()))
		default:
			recorded = true
		}
	}
	if release != "" && len(unrecorded) == len(findings) {
		return control.Inputf("no history of a release %s is on record there", release)
	}
	if o.diff > 0 {
		return cmp.Or(a.print(o.output, findings, func() error { return report.RevisionDiffs(a.stdout, findings) }), exitWith(code))
	}
	return cmp.Or(a.print(o.output, changes, func() (err error) {
		if len(changes) > 0 || recorded && code == 0 { // Else "nothing has changed" is not known.
			err = report.History(a.stdout, changes)
		}
		if len(unrecorded) > 0 || len(findings) == 0 {
			err = cmp.Or(err, report.Lines(a.stdout, noHistory(unrecorded)))
		}
		return err
	}), exitWith(code))
}

func noHistory(releases []string) string {
	const most = 3
	names := strings.Join(releases[:min(len(releases), most)], ", ")
	if len(releases) > most {
		names += fmt.Sprintf(" and %d more", len(releases)-most)
	}
	return "No history is on record there" + protocol.Labelled(" for ", names) + "."
}

const momentUsage = `48h, 7d, 2027-01-05 or "2027-01-05 09:00"`

// moment is a flag for a time that has passed. It reads a date in this machine's zone.
type moment struct {
	time.Time
	endOfDay bool
}

func (m *moment) Type() string { return "time" }

func (m *moment) String() string {
	if m.IsZero() {
		return ""
	}
	return m.Format(time.RFC3339)
}

func (m *moment) Set(text string) (err error) {
	days, notDays := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16)
	ago, notLength := time.ParseDuration(text)
	switch {
	case notDays == nil && strings.HasSuffix(text, "d"):
		m.Time = time.Now().AddDate(0, 0, -int(days))
	case notLength == nil:
		m.Time = time.Now().Add(-ago.Abs())
	default:
		if m.Time, err = hold.Moment(text, time.Local); err != nil {
			return fmt.Errorf("%w, or how long ago, such as 90m or 7d", err)
		}
		if m.endOfDay && len(text) == len(time.DateOnly) {
			m.Time = m.AddDate(0, 0, 1)
		}
	}
	return nil
}
