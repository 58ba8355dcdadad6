package cli

import (
	"context"
	"strings"

	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/foresight"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

func planDestroy(ctx context.Context, s *session, request control.Request) ([]protocol.Finding, error) {
	return askEach(request.Stacks(), func(stack *control.Stack) ([]protocol.Finding, error) {
		findings, err := s.Plan(ctx, stack.Absent())
		if err != nil {
			return nil, err
		}
		left, err := s.Inspect(ctx, stack.Absent(), protocol.QuestionAbandoned)
		foresight.AddAbandoned(findings, left)
		return findings, err
	})
}

// previewDestroy shows what would be deleted, what would stay and what would be refused.
func (a *app) previewDestroy(ctx context.Context, s *session, request control.Request) error {
	findings, err := planDestroy(ctx, s, request)
	if err != nil {
		return err
	}
	var clusters []string
	for _, stack := range request.Stacks() {
		clusters = append(clusters, stack.Target.Name)
	}
	a.sayf("On the cluster %s this uninstalls:\n", strings.Join(clusters, ", "))
	return report.Plan(a.stderr, findings)
}

// warnOfDependents names the installed releases that are not selected, and need one that is.
func (a *app) warnOfDependents(ctx context.Context, s *session, resolved *stackfile.Resolved, request control.Request) {
	for i, stack := range request.Stacks() {
		left := *stack
		if left.Releases = resolved.Clusters[i].Stack.Dependents; len(left.Releases) == 0 {
			continue
		}
		where := ""
		if len(resolved.Clusters) > 1 {
			where = " on " + stack.Target.Name
		}
		// If the cluster does not answer, the run says so, and each counts as installed.
		findings, _ := s.Inspect(ctx, left.Names(), protocol.QuestionStatus)
		for j, release := range left.Releases {
			if j < len(findings) && !findings[j].Failed() && !installed(findings[j]) {
				continue
			}
			a.sayf("Warning: %s stays installed%s, and needs %s, which this uninstalls", release.ID(), where, strings.Join(release.Needs, ", "))
		}
	}
}

func installed(finding protocol.Finding) bool {
	return len(finding.History) > 0 && finding.History[len(finding.History)-1].Status != "uninstalled"
}
