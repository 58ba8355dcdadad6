package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func newUpgrade(a *app) *cobra.Command {
	var o upgradeOptions
	cmd := &cobra.Command{
		Use:   "upgrade [--install] NAME CHART",
		Short: "Upgrade or install one release, with Helm's flags",
		Long: `Do what "helm upgrade" does, but durably. It takes the flags of Helm 3 and of Helm 4.
--helm-version or HELMFLOW_HELM_VERSION says whose renderer and defaults it uses.
One difference matters most: an unchanged release gets no new revision, unless
--redeploy is given.`,
		Example: `  helmflow upgrade --install web ./charts/web -n shop --create-namespace --wait
  helmflow upgrade --install web ./charts/web --helm-version 4 --rollback-on-failure
  helmflow upgrade --install db oci://registry.example.com/charts/postgres --version 16.x -f db.yaml --atomic`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error { return o.do(cmd.Context(), a, args[0], args[1]) },
	}
	o.add(cmd)
	return cmd
}

func (o *upgradeOptions) do(ctx context.Context, a *app, name, chart string) error {
	stack, err := o.stack(ctx, a, name, chart)
	if err == nil {
		err = pack.Prepare(ctx, &stack)
	}
	if err != nil {
		return control.Inputf("%w", err)
	}
	s, err := a.connect(ctx, &o.target, true)
	if err != nil {
		return err
	}
	defer s.close()
	if o.postRenderer != "" && !s.local {
		return control.Inputf("--post-renderer is refused in shared mode, where it would run on the workers: use patches in a stack file")
	}
	cluster, err := s.target(ctx, &o.target)
	if err != nil {
		return err
	}
	target := &control.Stack{Stack: stack, Target: cluster}
	if o.dryRun.value != "none" && o.dryRun.value != "false" {
		return o.render(ctx, a, s, target)
	}
	request := single(api.OperationDeploy, target)
	request.Redeploy = o.redeploy
	o.restraint.apply(&request)
	a.addAudience(ctx, s, &request, false)
	status, err := a.run(ctx, s, request, o.run)
	if errors.Is(err, errDetached) {
		return nil
	} else if err != nil {
		return err
	}
	defer a.awaitNotifications(context.WithoutCancel(ctx), s, status.ID, request.Receivers)
	result := runResult{RunStatus: status}
	if !status.Phase.Succeeded() {
		return a.conclude(s, result, o.run, func() error { return report.Summary(a.stdout, status) })
	}
	// The notes can hold values, so they come sealed and not through the run's history.
	finding, err := s.ask(ctx, target.Names(), protocol.QuestionNotes)
	if err != nil || len(finding.History) == 0 {
		a.sayf("The release's notes could not be read: %v", err)
		return a.conclude(s, result, o.run, func() error { return report.Summary(a.stdout, status) })
	}
	if !o.hideNotes {
		result.Notes = finding.Notes
	}
	return a.conclude(s, result, o.run, func() error {
		if err := report.Remarks(a.stderr, status); err != nil {
			return err
		}
		newest := finding.History[0]
		headline := fmt.Sprintf("Release %q is %s.\n", name, status.Releases[0].Phase)
		return report.Lines(a.stdout, headline+o.describe(finding, newest.Updated, newest.Status, newest.Description)+section("NOTES", result.Notes))
	})
}

// describe gives the lines that the chosen Helm prints for a release.
func (o *upgradeOptions) describe(finding protocol.Finding, deployed time.Time, status, description string) string {
	lines := fmt.Sprintf("NAME: %s\nLAST DEPLOYED: %s\nNAMESPACE: %s\nSTATUS: %s\nREVISION: %d",
		finding.Name, deployed.Local().Format(time.ANSIC), finding.Namespace, status, finding.Revision)
	if o.helm.version() == api.Helm4 {
		lines += "\nDESCRIPTION: " + description
	}
	return lines
}

func section(title, text string) string {
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	return "\n" + title + ":\n" + text
}

// render prints the revision that would be made, as Helm's dry run does.
func (o *upgradeOptions) render(ctx context.Context, a *app, s *session, target *control.Stack) error {
	finding, err := s.ask(ctx, target, protocol.QuestionRender)
	if err != nil {
		return err
	}
	for _, warning := range finding.Warnings {
		a.sayf("Warning: %s", warning)
	}
	var rendered struct {
		release.Release
		ApplyMethod string `json:"apply_method,omitempty"`
	}
	if err := json.Unmarshal(finding.Record, &rendered); err != nil {
		return err
	}
	var hooks strings.Builder
	for _, hook := range rendered.Hooks {
		if o.hideSecret && hook.Kind == "Secret" {
			hook.Manifest = hiddenSecret
		}
		fmt.Fprintf(&hooks, "---\n# Source: %s\n%s\n", hook.Path, hook.Manifest)
	}
	if o.hideSecret {
		rendered.Manifest = hideSecrets(rendered.Manifest)
	}
	if o.hideNotes {
		rendered.Info.Notes = ""
	}
	return a.print(o.run.output, rendered, func() error {
		part := func(title, manifest string) error {
			return errors.Join(report.Lines(a.stdout, title), report.YAML(a.stdout, manifest))
		}
		return errors.Join(
			part(o.describe(finding, rendered.Info.LastDeployed.Time, rendered.Info.Status.String(), cmp.Or(o.release.Helm.Description, "Dry run complete"))+"\nHOOKS:", hooks.String()),
			part("MANIFEST:", rendered.Manifest),
			report.Lines(a.stdout, section("NOTES", rendered.Info.Notes)),
		)
	})
}

const hiddenSecret = "# HIDDEN: The Secret output has been suppressed"

func hideSecrets(manifest string) string {
	documents := strings.Split("\n"+manifest, "\n---\n")
	for i, document := range documents {
		objects, err := kube.Parse(document)
		if err != nil || slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == "Secret" }) {
			documents[i] = hiddenSecret
			if source, _, _ := strings.Cut(document, "\n"); strings.HasPrefix(source, "# Source: ") {
				documents[i] = source + "\n" + hiddenSecret
			}
		}
	}
	return strings.TrimPrefix(strings.Join(documents, "\n---\n"), "\n")
}
