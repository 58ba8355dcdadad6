package cli

import (
	"context"
	"slices"

	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// finish follows a destroy that has succeeded. It names the claims and the namespaces that are left, or purges them.
func (o *destroyOptions) finish(ctx context.Context, a *app, s *session, request control.Request) error {
	ask := func(question protocol.Question) ([]protocol.Finding, error) {
		return askEach(request.Stacks(), func(stack *control.Stack) ([]protocol.Finding, error) {
			gone := stack.Absent()
			if question == protocol.QuestionPurge {
				gone.Of = s.grant
			}
			return s.Inspect(ctx, gone, question)
		})
	}
	left, err := ask(protocol.QuestionAbandoned)
	if err != nil && !o.purge {
		a.sayf("Warning: it is not known which claims and namespaces are left: %v", err)
		return nil
	}
	deletes := slices.ContainsFunc(left, func(f protocol.Finding) bool {
		return slices.ContainsFunc(f.Objects, func(object protocol.ObjectChange) bool { return object.Destructive })
	})
	if deletes {
		if why := held(request, left); why != "" && o.restraint.override == "" {
			a.sayf("Nothing was purged: %s", why)
			return exitCode(exitCancelled)
		}
		left, err = ask(protocol.QuestionPurge)
	}
	if err != nil {
		return err
	}
	stay := false
	for _, f := range left {
		for _, object := range f.Objects {
			name := protocol.Joined(":", f.Cluster, object.Kind+" "+protocol.Joined("/", object.Namespace, object.Name))
			if object.Destructive {
				a.sayf("Deleted %s", name)
			} else {
				stay = true
				a.sayf("%s", protocol.Joined(": ", name+" stays", object.Note))
			}
		}
		if f.Failed() {
			a.sayf("Warning: it is not known what %s has left on %s: %s", f.ID(), f.Cluster, f.Error)
		}
	}
	if !o.purge {
		if stay {
			a.sayf("To delete what stays, run the same command again with --purge")
		}
		return nil
	}
	return exitWith(exitOfFindings(left))
}

// held says what keeps a purge from being done now. A run that has nothing to uninstall has waited for neither.
func held(request control.Request, findings []protocol.Finding) string {
	for _, f := range findings {
		if f.Freeze != nil {
			return f.ID() + " is frozen: " + f.Freeze.Reason
		}
	}
	if text, open := outlook(request.Settings.Windows); !open {
		return text
	}
	return ""
}
