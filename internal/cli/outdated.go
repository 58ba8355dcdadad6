package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/offline"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
	"github.com/helmflow/helmflow/internal/stackfile/lockfile"
)

type outdatedOptions struct {
	surveyFlags
	lock     string
	exitCode bool
}

func newOutdated(a *app) *cobra.Command {
	var o outdatedOptions
	cmd := &cobra.Command{
		Use:   "outdated",
		Short: "Show which charts have newer versions",
		Long: `For each chart from a repository, show the version that is deployed, the newest
that its range allows, and the newest of all. With --lock it shows the locked
version instead, and needs no cluster.`,
		Example: `  helmflow outdated -e production
  helmflow outdated -e production --lock helmflow.lock --exit-code`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.do(cmd.Context(), a) },
	}
	o.add(cmd)
	cmd.Flags().StringVar(&o.lock, "lock", "", "compare with this lock file, and not with the clusters")
	cmd.Flags().BoolVar(&o.exitCode, "exit-code", false, "exit with 5 if a chart has a newer version")
	return cmd
}

func (o *outdatedOptions) do(ctx context.Context, a *app) (err error) {
	var lock *lockfile.Lock
	if o.lock != "" {
		if lock, err = lockfile.Read(o.lock); err != nil {
			return control.Inputf("%w", err)
		}
		o.stack.CarriedVars = lock.Vars
	}
	var all []*stackfile.Resolved
	for _, stack := range o.environments(a) {
		resolved, err := a.loadRemoteCharts(ctx, stack, &o.target)
		if err != nil {
			return err
		}
		all = append(all, resolved)
	}
	answers, err := o.ask(ctx, a, all, lock)
	if err != nil {
		return err
	}
	rows := []report.Aged{}
	for i, resolved := range all {
		findings := answers[i]
		for _, cluster := range resolved.Clusters {
			for _, release := range cluster.Stack.Releases {
				rows, findings = append(rows, report.NewAged(resolved.Environment, release.Chart, findings[0])), findings[1:]
			}
		}
	}
	result := struct {
		Stack    string        `json:"stack"`
		Releases []report.Aged `json:"releases"`
	}{all[0].Name, rows}
	if err := a.print(o.output, result, func() error { return report.Outdated(a.stdout, rows, lock != nil) }); err != nil {
		return err
	}
	code := exitOfFindings(slices.Concat(answers...))
	if code == 0 && o.exitCode && slices.ContainsFunc(rows, func(row report.Aged) bool { return row.Outdated }) {
		code = exitDifferences
	}
	return exitWith(code)
}

// loadRemoteCharts returns a stack with only the releases whose charts have versions to look up.
func (a *app) loadRemoteCharts(ctx context.Context, f stackFlags, t *targetFlags) (*stackfile.Resolved, error) {
	f.ChartsOnly = true
	resolved, err := a.load(ctx, f, t)
	if err != nil {
		return nil, err
	}
	for _, stack := range stacksOf(resolved) {
		remote := slices.DeleteFunc(present(stack.Releases), func(r api.Release) bool { return r.Chart.Ref == "" })
		for i, r := range remote {
			remote[i] = api.Release{Name: r.Name, Namespace: r.Namespace, StorageNamespace: r.StorageNamespace, Chart: r.Chart}
		}
		stack.Releases = remote
	}
	return resolved, packCharts(ctx, resolved)
}

func (o *outdatedOptions) ask(ctx context.Context, a *app, all []*stackfile.Resolved, lock *lockfile.Lock) (answers [][]protocol.Finding, _ error) {
	if lock == nil {
		s, err := a.connect(ctx, &o.target, true)
		if err != nil {
			return nil, err
		}
		defer s.close()
		return s.askAll(ctx, all, protocol.QuestionVersions, func(stack *control.Stack) *control.Stack { return stack })
	}
	here := offline.New(offline.Options{})
	defer here.Close()
	for _, resolved := range all {
		var findings []protocol.Finding
		charts := lockfile.NewCharts("", resolved)
		for c, cluster := range resolved.Clusters {
			for r, finding := range here.Versions(ctx, cluster.Stack) {
				finding.Listing = &protocol.Listing{Version: charts.Locked(lock, c, r)}
				findings = append(findings, finding)
			}
		}
		answers = append(answers, findings)
	}
	return answers, nil
}
