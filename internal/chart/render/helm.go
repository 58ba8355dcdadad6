package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/internal/chart/helm"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// revision is a release as Helm stores it, with the chart of either version.
type revision struct {
	release.Release
	Chart helm.Chart `json:"chart"`
	// documents are those of Manifest, unless it has been post-rendered as a whole.
	documents []helm.Document
}

// renderRelease runs in the child. Its errors carry treatments, so that no
// template's text is ever taken for an outage.
func renderRelease(j *job, worker *parent) (data []byte, warnings []string, err error) {
	in, err := load(j.Request)
	if err != nil {
		return nil, nil, fault.Permanentf("%w", err)
	}
	if !j.Request.SkipSchemaValidation && hasSchema(in.chart.Outline()) {
		if err := validate(j.Request); err != nil {
			return nil, nil, err
		}
	}
	run := func(in *input) (*revision, error) { return execute(j, in, worker) }
	rendered, err := unlessEntriesAreIgnored(j.Request, in, run, (*revision).contents)
	if err == nil {
		warnings, err = postRender(j.Request, rendered, worker)
	}
	if err != nil {
		return nil, warnings, templateError(shorten(err.Error()))
	}
	if data, err = json.Marshal(rendered); err == nil && len(data) > maxMessageBytes {
		err = errTooLarge
	} else if err == nil {
		err = bearable(rendered)
	}
	if err != nil {
		return nil, nil, fault.Permanentf("%w", err)
	}
	return data, warnings, nil
}

// contents returns each document, whatever file it comes from.
func (r *revision) contents() (all []string) {
	for _, document := range r.documents {
		all = append(all, document.Content)
	}
	for _, hook := range r.Hooks {
		all = append(all, hook.Manifest)
	}
	return append(all, crdContents(r.Chart.CRDs())...)
}

// bearable refuses a release whose objects would be too much for the worker, which parses them again.
func bearable(rendered *revision) error {
	var budget yamlfile.Budget
	if err := budget.Spend([]byte(rendered.Manifest)); err != nil {
		return redact.Errorf("the rendered manifest: %w", err)
	}
	for _, hook := range rendered.Hooks {
		if err := budget.Spend([]byte(hook.Manifest)); err != nil {
			return redact.Errorf("%s, as it is rendered: %w", hook.Path, err)
		}
	}
	return nil
}

// templateError marks what "required", "fail" and a missing field say, which Helm gives no types.
func templateError(message string) error {
	if strings.Contains(message, "execution error at") || strings.Contains(message, "nil pointer evaluating") {
		return fault.Mark(errors.New(message), fault.Treatment{Class: fault.ClassPermanent, Cause: fault.CauseTemplateLacks})
	}
	return fault.Permanentf("%s", message)
}

var callFrame = regexp.MustCompile(`template: \S+ executing "[^"]*" at <[^>]*>: error calling \w+: `)

// shorten drops the frames that a recursion repeats a thousand times. It cuts
// nothing else, for half a value could no longer be masked.
func shorten(message string) string {
	if len(message) > maxMessageBytes {
		return fmt.Sprintf("rendering ended with an error of more than %d MiB", maxMessageBytes>>20)
	}
	seen := map[string]bool{}
	return callFrame.ReplaceAllStringFunc(message, func(frame string) string {
		if seen[frame] {
			return ""
		}
		seen[frame] = true
		return frame
	})
}
