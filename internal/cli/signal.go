package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/ci"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// signalFlags are shared by the commands that send an order.
type signalFlags struct {
	target targetFlags
	signal api.Signal
}

func (f *signalFlags) addAsker(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.signal.Reason, "reason", "", "why, for the run's record and its revisions")
	cmd.Flags().StringVar(&f.signal.By, "by", "", "who asks (default: the CI system's actor, or $USER)")
}

func (f *signalFlags) payload() api.Signal {
	signal := f.signal
	signal.By = cmp.Or(signal.By, ci.Origin().Actor)
	return signal
}

// addressee is a run, and the signal that is meant for it.
type addressee struct {
	run    *control.Run
	signal api.Signal
	// release is where the addressed release stands, if there is one.
	release api.ReleaseStatus
	// address names that release to any command. It is set only where a run was named.
	address string
}

// String names what the signal is for.
func (to addressee) String() string {
	switch signal := to.signal; {
	case signal.Release != "":
		return signal.Release
	case signal.Cluster != "":
		return "The cluster " + signal.Cluster
	}
	return to.run.ID
}

// addressees resolves RUN or NAMESPACE/NAME. A release that no run is working on has none.
func (f *signalFlags) addressees(ctx context.Context, s *session, target string) ([]addressee, error) {
	if !strings.Contains(target, "/") {
		run, err := s.Run(ctx, target)
		if err != nil {
			return nil, err
		}
		one, err := f.within(ctx, run)
		return []addressee{one}, err
	}
	release, err := releaseArgument(target, &f.target)
	if err != nil {
		return nil, err
	}
	// With no cluster named, a shared run may be on any.
	cluster, err := s.target(ctx, &f.target)
	if err != nil && (s.local || f.target.cluster != "") {
		return nil, err
	}
	open, err := s.Engagements(ctx, cluster.ID, release.ID())
	var all []addressee
	for _, e := range open {
		if e.Cluster.ID != open[0].Cluster.ID {
			return nil, control.Inputf("runs are working on %s in %s and in %s; pick one with --cluster", release.ID(), open[0].Cluster.Name, e.Cluster.Name)
		}
		if f.target.mistakes(e.Cluster, e.Cluster.Name) {
			return nil, otherCluster(e.Cluster, e.Cluster.Name, release)
		}
		signal := f.payload()
		signal.Release, signal.Cluster = e.Release.ID(), e.Release.Cluster
		all = append(all, addressee{run: e.Run, signal: signal, release: e.Release})
	}
	return all, err
}

// within checks --release and --cluster against a run, which would only ignore a signal for nobody.
func (f *signalFlags) within(ctx context.Context, run *control.Run) (addressee, error) {
	to := addressee{run: run, signal: f.payload()}
	var err error
	if to.signal.Release, err = f.target.takeCluster(to.signal.Release); err != nil {
		return to, err
	}
	status, err := run.Status(ctx)
	if err != nil || status.Phase.Final() {
		return to, err
	}
	stacks, err := stacksIn(ctx, run)
	if err != nil {
		return to, err
	}
	named, err := f.target.clusterIn(run.ID, stacks, len(status.Clusters) > 0)
	if err != nil {
		return to, err
	} else if len(status.Clusters) > 0 {
		to.signal.Cluster = named
	}
	if action := to.signal.Action; to.signal.Release == "" {
		ofRollout := len(status.Clusters) > 0 && (action == api.ActionSkip || action == api.ActionRollback) // It knows whether it soaks.
		if action != "" && action != api.ActionUnblock && len(status.Releases) > 1 && !ofRollout {
			return to, control.Inputf("the action %s needs a release: add --release, or give NAMESPACE/NAME instead of the run", action)
		}
		return to, nil
	}
	matches := slices.DeleteFunc(status.Releases, func(r api.ReleaseStatus) bool {
		return r.ID() != to.signal.Release && r.Name != to.signal.Release || to.signal.Cluster != "" && r.Cluster != to.signal.Cluster
	})
	if len(matches) == 0 || slices.ContainsFunc(matches, func(r api.ReleaseStatus) bool { return r.ID() != matches[0].ID() }) {
		return to, control.Inputf("the run %s has no release %q, or several; write NAMESPACE/NAME", run.ID, to.signal.Release)
	}
	to.signal.Release, to.release = matches[0].ID(), matches[0]
	for _, stack := range stacks {
		at := slices.IndexFunc(stack.Nodes, func(node protocol.Node) bool { return node.ID == to.release.ID() })
		if at >= 0 && stack.Cluster.Name == cmp.Or(to.release.Cluster, stack.Cluster.Name) {
			to.address = stack.Cluster.Address(stack.Nodes[at].Release())
		}
	}
	return to, nil
}

// stacksIn returns those of all the run's waves.
func stacksIn(ctx context.Context, run *control.Run) (stacks []protocol.StackInput, _ error) {
	waves, err := run.Stacks(ctx)
	for _, wave := range waves {
		stacks = append(stacks, wave.Stacks...)
	}
	return stacks, err
}

// clusterIn returns the run's name for the cluster that the command names, if it names one. A default from the settings
// counts only for a rollout.
func (t *targetFlags) clusterIn(run string, stacks []protocol.StackInput, rollout bool) (string, error) {
	if t.cluster == "" || !rollout && !t.prefixed && !t.flagged() {
		return "", nil
	}
	var byContext []string
	for _, stack := range stacks {
		if stack.Cluster.Name == t.cluster {
			return t.cluster, nil
		} else if stack.Cluster.Context == t.cluster {
			byContext = append(byContext, stack.Cluster.Name)
		}
	}
	if len(byContext) == 1 {
		return byContext[0], nil
	}
	return "", control.Inputf("the run %s has no cluster %q", run, t.cluster)
}

// sent is what -o json prints of a signal that was delivered.
type sent struct {
	Signal string   `json:"signal"`
	Runs   []string `json:"runs"`
	// Answers are those of the runs that have given one.
	Answers []string `json:"answers,omitempty"`
	// Approval is what has been approved, or with AsksAgain what the wave would now do.
	Approval  *api.Approval `json:"approval,omitempty"`
	AsksAgain bool          `json:"asksAgain,omitempty"`
	// AwaitsMore says that the wave needs more people to approve it.
	AwaitsMore bool `json:"awaitsMore,omitempty"`
}

// order sends a signal to a run, and notes that it has and what came of it.
func (a *app) order(ctx context.Context, result *sent, run *control.Run, signal api.Signal) error {
	answer, err := run.Order(ctx, result.Signal, signal)
	switch {
	case err != nil:
		return err
	case answer.Given:
		result.Answers, result.AwaitsMore = append(result.Answers, answer.Text), answer.AwaitsMore
	default:
		a.sayf("The run %s has not answered: its worker is suspended or down. It has the order, and obeys it when it can", run.ID)
	}
	result.Runs = append(result.Runs, run.ID)
	return nil
}

func (a *app) printSent(output choice, result sent, text string) error {
	return a.print(output, result, func() error { return report.Lines(a.stdout, text) })
}
