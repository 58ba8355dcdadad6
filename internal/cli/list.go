package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// surveyFlags say which environments a command looks at.
type surveyFlags struct {
	stack  stackFlags
	target targetFlags
	output choice
	all    bool
	// whole says that there is no stack file, and all of one cluster is meant.
	whole bool
}

// addWhole adds -A to a command that has the flags of a stack.
func addWhole(cmd *cobra.Command, whole *bool) {
	cmd.Flags().BoolVarP(whole, "all-namespaces", "A", false, "every release of the cluster, with no stack file")
	for _, other := range []string{"file", "environment", "selector", "namespace", "all-environments"} {
		if cmd.Flags().Lookup(other) != nil {
			cmd.MarkFlagsMutuallyExclusive("all-namespaces", other)
		}
	}
}

// impliesWhole has -n stand for -A, narrowed to that namespace, where the command has no stack file to read.
func impliesWhole(cmd *cobra.Command, t *targetFlags, whole *bool) error {
	_, err := os.Stat(stackfile.DefaultPath)
	ofStack := []string{"file", "environment", "selector", "all-environments"}
	if *whole || !errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(ofStack, cmd.Flags().Changed) {
		return nil
	}
	if t.kube.namespace == "" {
		return control.Inputf("there is no %s here: name a stack file with -f, a namespace with -n, or the whole cluster with -A", stackfile.DefaultPath)
	}
	if len(validation.IsDNS1123Label(t.kube.namespace)) > 0 {
		return control.Inputf("%q is not a namespace: use at most 63 lower-case letters, digits and '-'", t.kube.namespace)
	}
	*whole = true
	return nil
}

// wholeCluster returns the stack of all that a cluster answers to a question, or with -n of that namespace's part.
func (s *session) wholeCluster(ctx context.Context, t *targetFlags, question protocol.Question) (*control.Stack, error) {
	cluster, err := s.target(ctx, t)
	if err != nil {
		return nil, err
	}
	stack := &control.Stack{Target: cluster}
	return stack, s.AddKnown(ctx, stack, question, t.kube.namespace)
}

// load reads the structure of each environment to look at.
func (f *surveyFlags) load(ctx context.Context, a *app) (all []*stackfile.Resolved, _ error) {
	for _, stack := range f.environments(a) {
		stack.StructureOnly = true
		resolved, err := a.load(ctx, stack, &f.target)
		if err != nil {
			return nil, err
		}
		all = append(all, resolved)
	}
	return all, nil
}

func (f *surveyFlags) add(cmd *cobra.Command) {
	f.stack.add(cmd)
	f.target.add(cmd)
	f.output.addOutput(cmd)
	cmd.Flags().BoolVar(&f.all, "all-environments", false, "look at every environment")
	cmd.MarkFlagsMutuallyExclusive("all-environments", "environment")
	cmd.MarkFlagsMutuallyExclusive("all-environments", "cluster")
}

// environments returns the flags for each one to look at.
func (f *surveyFlags) environments(a *app) (each []stackFlags) {
	if !f.all {
		return []stackFlags{f.stack}
	}
	options := f.stack.Options
	options.Stdin, f.target.cluster = a.stackFromStdin(), ""
	for _, name := range stackfile.Environments(options) {
		one := f.stack
		one.Environment, one.MaySelectNone = name, true
		each = append(each, one)
	}
	if each == nil {
		each = []stackFlags{f.stack}
		each[0].Environment = ""
	}
	return each
}

// askAll puts a question to the clusters of all those environments side by side, and returns the answers by environment.
func (s *session) askAll(ctx context.Context, all []*stackfile.Resolved, question protocol.Question, about func(*control.Stack) *control.Stack) ([][]protocol.Finding, error) {
	var stacks []*control.Stack
	for _, resolved := range all {
		request, err := s.request(resolved, api.OperationDeploy)
		if err != nil {
			return nil, err
		}
		for _, stack := range request.Stacks() {
			stacks = append(stacks, about(stack))
		}
	}
	findings, err := askEach(stacks, func(stack *control.Stack) ([]protocol.Finding, error) {
		answers, err := s.Inspect(ctx, stack, question)
		for i := range answers {
			answers[i].Cluster = stack.Target.Name
		}
		return answers, err
	})
	if err != nil {
		return nil, err
	}
	answers := make([][]protocol.Finding, len(all))
	for i, resolved := range all {
		for range resolved.Clusters {
			n := len(stacks[0].Releases)
			answers[i], findings, stacks = append(answers[i], findings[:n]...), findings[n:], stacks[1:]
		}
	}
	return answers, nil
}

func newList(a *app) *cobra.Command {
	var o surveyFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show what runs where",
		Long: `List each release of a stack on each cluster, with its chart, images and variables,
and who deployed it when. It asks the clusters, so it works from any machine, and
needs no charts, values or keys.`,
		Example: `  helmflow list -e production
  helmflow list --all-environments -l name=api -o json
  helmflow list -A --cluster prod-eu`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := impliesWhole(cmd, &o.target, &o.whole); err != nil {
				return err
			}
			return a.list(cmd.Context(), &o)
		},
	}
	o.add(cmd)
	addWhole(cmd, &o.whole)
	return cmd
}

func (a *app) list(ctx context.Context, o *surveyFlags) (err error) {
	all := []*stackfile.Resolved{{}}
	if !o.whole {
		if all, err = o.load(ctx, a); err != nil {
			return err
		}
	}
	s, err := a.connect(ctx, &o.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	answers := make([][]protocol.Finding, 1)
	if o.whole {
		var stack *control.Stack
		if stack, err = s.wholeCluster(ctx, &o.target, protocol.QuestionInstalled); err == nil {
			answers[0], err = s.Inspect(ctx, stack, protocol.QuestionList)
		}
	} else {
		answers, err = s.askAll(ctx, all, protocol.QuestionList, (*control.Stack).Names)
	}
	if err != nil {
		return err
	}
	rows := []report.Listed{}
	for i, findings := range answers {
		for _, finding := range findings {
			rows = append(rows, report.NewListed(all[i].Name, all[i].Environment, finding))
		}
	}
	result := struct {
		Stack    string          `json:"stack"`
		Releases []report.Listed `json:"releases"`
	}{all[0].Name, rows}
	if err := a.print(o.output, result, func() error { return report.List(a.stdout, rows) }); err != nil {
		return err
	}
	return exitWith(exitOfFindings(slices.Concat(answers...)))
}
