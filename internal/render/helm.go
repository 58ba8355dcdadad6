package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"helm.sh/helm/v3/pkg/action"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/chartutil"
	kubefake "helm.sh/helm/v3/pkg/kube/fake"
	"helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"
	"k8s.io/client-go/rest"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chartpack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/values"
)

// renderRelease runs in the child. Its errors carry verdicts, so that no
// template's text is ever taken for an outage.
func renderRelease(j *job, worker *parent) ([]byte, error) {
	in, err := load(j.Request)
	if err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	if !j.Request.SkipSchemaValidation && hasSchema(in.chart) {
		if err := validate(j.Request); err != nil {
			return nil, err
		}
	}
	rendered, err := dryRun(j, in, worker)
	if err != nil {
		return nil, fault.Permanentf("%s", shorten(err.Error()))
	}
	rendered.Version = j.Request.Revision
	data, err := json.Marshal(rendered)
	if err == nil && len(data) > maxMessageBytes {
		err = errTooLarge
	}
	if err != nil {
		return nil, fault.Permanentf("%w", err)
	}
	return data, nil
}

// input is what Helm's actions consume, and change as they go.
type input struct {
	chart  *chart.Chart
	values map[string]any
	base   *release.Release
	reuse  api.ValuesReuse
}

func load(r Request) (*input, error) {
	in := &input{base: &release.Release{}}
	var err error
	if in.chart, err = loader.LoadArchive(bytes.NewReader(r.Archive)); err != nil {
		return nil, fmt.Errorf("load the chart: %w", err)
	}
	if err := chartpack.Installable(in.chart.Metadata.Type); err != nil {
		return nil, err
	}
	if err := action.CheckDependencies(in.chart, in.chart.Metadata.Dependencies); err != nil {
		return nil, fmt.Errorf("dependencies %w", err)
	}
	if in.values, err = values.Merge(r.Values); err != nil {
		return nil, err
	}
	if len(r.Base) > 0 && r.Helm.Reuse != api.ReuseNone {
		if json.Unmarshal(r.Base, in.base) != nil || in.base.Chart == nil || in.base.Chart.Metadata == nil {
			return nil, errors.New("the record whose values are to be reused is damaged: upgrade with --reset-values")
		}
		in.reuse = r.Helm.Reuse
	}
	return in, nil
}

// reused combines the given values with the base's, as Helm's upgrade does.
func (in *input) reused() (map[string]any, error) {
	given := in.values
	switch {
	case in.reuse == api.ReuseAll:
		old, err := chartutil.CoalesceValues(in.base.Chart, in.base.Config)
		if err != nil {
			return nil, err
		}
		in.chart.Values = old
		given = chartutil.CoalesceTables(given, in.base.Config)
	case in.reuse == api.ReuseOverrides:
		given = chartutil.CoalesceTables(given, in.base.Config)
	case in.reuse == api.ReuseIfEmpty && len(given) == 0:
		given = in.base.Config
	}
	return given, nil
}

func dryRun(j *job, in *input, worker *parent) (*release.Release, error) {
	r := j.Request
	store := driver.NewMemory()
	store.SetNamespace(r.Namespace)
	config := &action.Configuration{
		Releases:   storage.Init(store),
		KubeClient: &kubefake.PrintingKubeClient{Out: io.Discard},
		Log:        func(string, ...any) {},
		Capabilities: &chartutil.Capabilities{
			KubeVersion: chartutil.KubeVersion{Version: r.Capabilities.Version, Major: r.Capabilities.Major, Minor: r.Capabilities.Minor},
			APIVersions: r.Capabilities.APIVersions,
			HelmVersion: chartutil.DefaultCapabilities.HelmVersion,
		},
	}
	if j.CanLookup {
		config.RESTClientGetter = lookupGetter{worker: worker}
	}
	if r.Install {
		install := action.NewInstall(config)
		install.ReleaseName, install.Namespace = r.Name, r.Namespace
		install.DryRunOption, install.SkipSchemaValidation = "server", true
		install.SubNotes, install.EnableDNS = r.Helm.SubNotes, r.Helm.EnableDNS
		install.PostRenderer = postRenderer{r, worker}
		// What follows a failed install is an upgrade to Helm, so the reuse flags hold here too.
		given, err := in.reused()
		if err != nil {
			return nil, err
		}
		return install.Run(in.chart, given)
	}
	err := config.Releases.Create(&release.Release{
		Name: r.Name, Namespace: r.Namespace, Version: r.Revision - 1,
		Info: &release.Info{Status: release.StatusDeployed}, Chart: in.base.Chart, Config: in.base.Config,
	})
	if err != nil {
		return nil, err
	}
	upgrade := action.NewUpgrade(config)
	upgrade.Namespace = r.Namespace
	upgrade.DryRunOption, upgrade.SkipSchemaValidation = "server", true
	upgrade.SubNotes, upgrade.EnableDNS = r.Helm.SubNotes, r.Helm.EnableDNS
	upgrade.PostRenderer = postRenderer{r, worker}
	upgrade.ResetValues = in.reuse == api.ReuseNone
	upgrade.ReuseValues = in.reuse == api.ReuseAll
	upgrade.ResetThenReuseValues = in.reuse == api.ReuseOverrides
	return upgrade.Run(r.Name, in.chart, in.values)
}

// lookupGetter has the one method that a dry run with preset capabilities calls.
type lookupGetter struct {
	action.RESTClientGetter
	worker *parent
}

func (g lookupGetter) ToRESTConfig() (*rest.Config, error) {
	return &rest.Config{Host: "https://" + LookupHost, Transport: g.worker, QPS: -1}, nil
}

type postRenderer struct {
	request Request
	worker  *parent
}

func (p postRenderer) Run(rendered *bytes.Buffer) (*bytes.Buffer, error) {
	manifest := rendered.Bytes()
	if len(p.request.Helm.PostRenderer) > 0 {
		reply, err := p.worker.ask(kindPostRender, manifest)
		if err != nil {
			return nil, err
		}
		manifest = reply.Body
	}
	manifest, err := kustomize(manifest, p.request.Patches, p.request.Images)
	return bytes.NewBuffer(manifest), err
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
