package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/hold"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

type freezeOptions struct {
	stack  stackFlags
	target targetFlags
	output choice
	reason reason
	by     string
	until  string
	whole  bool
}

func newFreeze(a *app) *cobra.Command {
	var o freezeOptions
	cmd := o.command(a, protocol.QuestionFreeze, &cobra.Command{
		Short: "Stop changes to a stack, from whatever machine they come",
		Long: `Note in the cluster that a stack's releases, or the named ones, must not change. Deploys,
upgrades and destroys then wait until the freeze ends, or exit with 3 if it has no end.
Work that has started finishes. Rollbacks and remediation are never held.

It guards against mistakes: --override goes through, and Helm and kubectl do not see it.`,
		Example: `  helmflow freeze -e production --reason "incident 4711"
  helmflow freeze -e production -l tier=backend --reason "moving the database" --until 2h
  helmflow freeze shop/api --reason "audit" --until 2027-01-04
  helmflow freeze -A --cluster prod-eu --reason "etcd is being restored"`,
	})
	cmd.Flags().Lookup("reason").Usage = "why, for whoever runs into it (required)"
	cmd.Flags().StringVar(&o.until, "until", "", `when it ends: 2h, 2027-01-04, "2027-01-04 09:00" or 2027-01-04T09:00:00Z (default: never)`)
	return cmd
}

func newUnfreeze(a *app) *cobra.Command {
	return new(freezeOptions).command(a, protocol.QuestionUnfreeze, &cobra.Command{
		Short: "Lift a freeze",
		Long:  "Free a stack's releases, or the named ones, from every freeze. Runs that wait for it go on.",
		Example: `  helmflow unfreeze -e production
  helmflow unfreeze -e production -l name=api`,
	})
}

func (o *freezeOptions) command(a *app, question protocol.Question, cmd *cobra.Command) *cobra.Command {
	cmd.Use = string(question) + " [NAMESPACE/NAME...]"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && slices.ContainsFunc([]string{"environment", "selector", "file", "all-namespaces"}, cmd.Flags().Changed) {
			return control.Inputf("name releases, or choose them with -A, or from a stack file with -f, -e and -l, but not both")
		}
		if len(args) == 0 {
			if err := impliesWhole(cmd, &o.target, &o.whole); err != nil {
				return err
			}
		}
		return o.do(cmd.Context(), a, question, args)
	}
	o.stack.add(cmd)
	o.target.add(cmd)
	o.output.addOutput(cmd)
	addWhole(cmd, &o.whole)
	cmd.Flags().Var(&o.reason, "reason", "why, for the history and the notifications")
	cmd.Flags().StringVar(&o.by, "by", "", "who asks (default: the CI system's actor, or $USER)")
	return cmd
}

func (o *freezeOptions) do(ctx context.Context, a *app, question protocol.Question, names []string) error {
	resolved, err := o.choose(ctx, a, question, names)
	if err == nil {
		err = o.target.mayChange(resolved)
	}
	if err != nil {
		return err
	}
	terms := protocol.Terms{Selection: o.selection(resolved)}
	if terms.Freeze, err = o.freeze(question, resolved.Windows); err != nil {
		return err
	}
	s, err := a.connect(ctx, &o.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	stacks, err := o.stacks(ctx, s, question, resolved)
	if err != nil {
		return err
	}
	findings, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
		findings, err := s.setFreeze(ctx, stack, question, terms)
		if err != nil && len(stacks) > 1 { // The other clusters have their freeze, which must be said.
			return unanswered(stack, err), nil
		}
		return findings, err
	})
	if err != nil {
		return err
	}
	result := struct {
		Releases []protocol.Finding `json:"releases"`
	}{findings}
	err = a.print(o.output, result, func() error { return report.Freezes(a.stdout, findings) })
	a.announceFreeze(ctx, s, resolved, stacks, freezeNews(question, *terms.Freeze, findings))
	return cmp.Or(err, exitWith(exitOfFindings(findings)))
}

// selection is as in protocol.Terms.
func (o *freezeOptions) selection(resolved *stackfile.Resolved) string {
	if namespace := o.target.kube.namespace; o.whole && namespace != "" {
		return namespace + "/" + protocol.AnyRelease
	} else if o.whole {
		return protocol.WholeCluster
	}
	chosen := slices.Clone(o.stack.Selectors)
	for i := 0; resolved.Name == "" && i < len(resolved.Clusters[0].Stack.Releases); i++ {
		chosen = append(chosen, resolved.Clusters[0].Stack.Releases[i].ID())
	}
	return strings.Join(slices.Sorted(slices.Values(chosen)), " or ")
}

func (o *freezeOptions) stacks(ctx context.Context, s *session, question protocol.Question, resolved *stackfile.Resolved) ([]*control.Stack, error) {
	if resolved.Name != "" {
		request, err := s.request(resolved, api.OperationDeploy)
		return request.Stacks(), err
	}
	if o.whole {
		stack, err := s.wholeCluster(ctx, &o.target, protocol.QuestionInstalled)
		return []*control.Stack{stack}, err
	}
	cluster, err := s.target(ctx, &o.target)
	if err != nil {
		return nil, err
	}
	stack := &control.Stack{Target: cluster, Stack: resolved.Clusters[0].Stack}
	if err := s.locate(ctx, stack, &o.target); err != nil {
		return nil, err
	}
	return []*control.Stack{stack}, s.wantInstalled(ctx, stack, question)
}

func (s *session) setFreeze(ctx context.Context, stack *control.Stack, question protocol.Question, terms protocol.Terms) ([]protocol.Finding, error) {
	stack.Releases = slices.DeleteFunc(slices.Clone(stack.Releases), func(r api.Release) bool { return r.State == api.StateIgnored })
	if terms.Selection == "" {
		if err := s.AddOrphans(ctx, stack); err != nil {
			return nil, err
		}
	}
	return s.Ask(ctx, stack.Names(), question, terms)
}

// wantInstalled refuses a name that stands for nothing, where a freeze would only seem to hold. One that is frozen may always be freed.
func (s *session) wantInstalled(ctx context.Context, stack *control.Stack, question protocol.Question) error {
	findings, err := s.Inspect(ctx, stack.Names(), protocol.QuestionStatus)
	for _, f := range findings {
		if f.Revision == 0 && !f.Failed() && (f.Freeze == nil || question == protocol.QuestionFreeze) {
			const none = "there is no release %s in the namespace %s; choose one that is yet to come from its stack file with -l"
			return control.Inputf(none, f.Name, f.Namespace)
		}
	}
	return err
}

// choose reads the stack file, unless releases are named or all are meant. The result then has no name.
func (o *freezeOptions) choose(ctx context.Context, a *app, question protocol.Question, names []string) (*stackfile.Resolved, error) {
	if len(names) == 0 && !o.whole {
		o.stack.StructureOnly, o.stack.Notifies, o.stack.NotifiesIfItCan, o.stack.Only = true, true, true, api.EventFrozen
		if question == protocol.QuestionUnfreeze {
			o.stack.Only = api.EventUnfrozen
		}
		return a.load(ctx, o.stack, &o.target)
	}
	var cluster stackfile.Cluster
	for _, name := range names {
		if strings.Contains(name, ":") != strings.Contains(names[0], ":") && !o.target.flagged() {
			return nil, control.Inputf("only one of %s and %s names its cluster: name it for all, or use --cluster", names[0], name)
		}
		release, err := releaseArgument(name, &o.target)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(cluster.Stack.Releases, func(other api.Release) bool { return other.ID() == release.ID() }) {
			cluster.Stack.Releases = append(cluster.Stack.Releases, release)
		}
	}
	return &stackfile.Resolved{Clusters: []stackfile.Cluster{cluster}}, nil
}

// freeze reads a time in the zone of the environment's windows, and else in this machine's.
func (o *freezeOptions) freeze(question protocol.Question, windows *api.Windows) (*protocol.Freeze, error) {
	now, zone := time.Now().Truncate(time.Second), time.Local
	freeze := &protocol.Freeze{By: control.Words(cmp.Or(o.by, ci.Origin().Actor)), Reason: control.Words(string(o.reason)), Since: now.UTC()}
	if freeze.Reason == "" && question == protocol.QuestionFreeze {
		return nil, control.Inputf("a freeze needs --reason: whoever runs into it will read that")
	} else if o.until == "" {
		return freeze, nil
	}
	if calendar, err := hold.Read(windows); err == nil && windows != nil {
		zone = calendar.Zone()
	}
	until, err := hold.Moment(o.until, zone)
	if lasts, notLength := time.ParseDuration(o.until); notLength == nil {
		until, err = now.Add(lasts), nil
	}
	if err != nil {
		return nil, control.Inputf("--until: %w, or a length of time such as 90m or 48h", err)
	} else if !until.After(now) {
		return nil, control.Inputf("--until: %s has passed; a date means the start of its day", hold.In(zone).Format(until))
	}
	if until.Sub(now) > hold.Horizon {
		return nil, control.Inputf("--until: that is more than 100 years away; leave it out for a freeze with no end")
	}
	freeze.Until = until.UTC()
	return freeze, nil
}
