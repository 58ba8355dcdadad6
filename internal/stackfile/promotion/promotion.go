// Package promotion takes the charts and the given variables that one environment runs over to another.
package promotion

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/stackfile"
)

// shownFaults bounds a refusal: a fleet may have one for each cluster.
const shownFaults = 20

// running is one release on one cluster of the environment that is promoted.
type running struct {
	where  string
	source stackfile.Source
	*protocol.Listing
}

// Promotion is what an environment runs.
type Promotion struct {
	From string
	// Vars are those that it was given from outside the stack file.
	Vars map[string]string
	// releases are by ID, and names has the IDs of each name.
	releases map[string]running
	names    map[string][]string
}

// Survey checks that an environment can be promoted. findings has, for each of its clusters, a listing of each of its
// releases. settled are the variables that flags give anew.
func Survey(from *stackfile.Resolved, findings [][]protocol.Finding, settled []string) (*Promotion, error) {
	p := &Promotion{From: from.Environment, Vars: map[string]string{}, releases: map[string]running{}, names: map[string][]string{}}
	var faults []string
	var all []running
	for c, cluster := range from.Clusters {
		for _, finding := range findings[c] {
			r := running{finding.ID() + " on " + cluster.Name, cluster.Sources[finding.ID()], finding.Listing}
			first, known := p.releases[finding.ID()]
			switch why := cmp.Or(unfit(from, finding), unproven(cluster.Stack, finding)); {
			case why != "":
				faults = append(faults, r.where+" "+why)
				continue
			case !known:
				p.releases[finding.ID()], p.names[finding.Name] = r, append(p.names[finding.Name], finding.ID())
			case sameSource(first.source, r.source) && first.identity() != r.identity():
				faults = append(faults, fmt.Sprintf("%s runs %s, and %s runs %s", first.where, first.describe(), r.where, r.describe()))
			}
			all = append(all, r)
		}
	}
	if faults = append(faults, p.takeVars(all, settled)...); len(faults) > 0 {
		return nil, p.refusal(faults, "deploy "+p.From+" first")
	}
	return p, nil
}

// Given returns the variables that some listed release was given.
func Given(findings [][]protocol.Finding) map[string]string {
	given := map[string]string{}
	for _, finding := range slices.Concat(findings...) {
		if l := finding.Listing; l != nil {
			for _, name := range l.Made.Given {
				given[name] = l.Made.Vars[name]
			}
		}
	}
	return given
}

// unfit says why a release is not one to take over, if it is not.
func unfit(from *stackfile.Resolved, finding protocol.Finding) string {
	switch l := finding.Listing; {
	case l == nil:
		return "is not installed"
	case l.Status != "deployed":
		return fmt.Sprintf("is not deployed: its revision %d is %s", finding.Revision, l.Status)
	case l.TestsFailed:
		return "has failed its tests"
	case l.Made.Content == "":
		return fmt.Sprintf("does not say what its revision %d was made from, as Helm or an older helmflow has written it last (--redeploy makes one that does)", finding.Revision)
	case finding.Stack != from.Name || l.Environment != from.Environment:
		return fmt.Sprintf("was not deployed by the stack %s for that environment", from.Name)
	case l.Made.Overridden:
		return "has values from --set or --values, which cannot be carried: make them variables"
	}
	return ""
}

// unproven says which of the environment's soaks a release has not passed.
func unproven(stack api.Stack, finding protocol.Finding) string {
	proof := cmp.Or(finding.Listing, &protocol.Listing{}).Proof
	soaks := slices.ContainsFunc(stack.Releases, func(r api.Release) bool { return r.Soak != nil && r.ID() == finding.ID() })
	switch {
	case proof.Rejection != "":
		return "was rejected: " + proof.Rejection
	case soaks && !proof.Own, stack.Soak != nil && !proof.Wave:
		return "has not been verified by its soak"
	}
	return ""
}

func (p *Promotion) takeVars(all []running, settled []string) (faults []string) {
	givenTo := map[string]string{}
	for _, r := range all {
		for _, name := range r.Made.Given {
			if givenTo[name] == "" && !slices.Contains(settled, name) {
				p.Vars[name], givenTo[name] = r.Made.Vars[name], r.where
			}
		}
	}
	for _, r := range all {
		for _, name := range slices.Sorted(maps.Keys(r.Made.Vars)) {
			if value := r.Made.Vars[name]; givenTo[name] != "" && value != p.Vars[name] {
				faults = append(faults, fmt.Sprintf("%s has %s=%s, and %s has %[2]s=%[5]s", givenTo[name], name, p.Vars[name], r.where, value))
			}
		}
	}
	return faults
}

func (r running) identity() string { return cmp.Or(r.Made.Files, r.Made.Archive, r.Made.Content) }

func (r running) describe() string {
	return fmt.Sprintf("%s-%s (%.19s)", r.Chart, r.Version, r.identity())
}

// sameSource reports whether two releases have one chart, perhaps from different mirrors, or the same manifests.
func sameSource(a, b stackfile.Source) bool {
	if a.Path != "" && b.Path != "" {
		return a.Path == b.Path
	}
	return path.Base(a.Chart) == path.Base(b.Chart) && slices.Equal(a.Manifests, b.Manifests)
}

func (p *Promotion) refusal(faults []string, wayOut string) error {
	if more := len(faults) - shownFaults; more > 0 {
		faults = append(faults[:shownFaults], fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("%s cannot be promoted; %s:\n  %s", p.From, wayOut, strings.Join(faults, "\n  "))
}

// Apply pins the remote charts of a stack that has been packed, and checks the local ones.
func (p *Promotion) Apply(to *stackfile.Resolved) error {
	var faults []string
	digests := map[string]string{}
	for _, cluster := range to.Clusters {
		for i := range cluster.Stack.Releases {
			release := &cluster.Stack.Releases[i]
			if cmp.Or(release.State, api.StatePresent) != api.StatePresent {
				continue
			}
			if err := p.take(release, cluster.Sources[release.ID()], digests); err != nil && !slices.Contains(faults, release.ID()+" "+err.Error()) {
				faults = append(faults, release.ID()+" "+err.Error())
			}
		}
	}
	if len(faults) > 0 {
		return p.refusal(faults, "the stack file does not fit what it runs")
	}
	return nil
}

// counterpart finds a release by its ID, or by its name where the namespaces differ.
func (p *Promotion) counterpart(release *api.Release) (running, bool) {
	if ids := p.names[release.Name]; len(ids) == 1 {
		return p.releases[ids[0]], true
	}
	r, ok := p.releases[release.ID()]
	return r, ok
}

func (p *Promotion) take(release *api.Release, source stackfile.Source, digests map[string]string) error {
	chart := &release.Chart
	r, ok := p.counterpart(release)
	switch remote := chart.Ref != ""; {
	case (!ok || !sameSource(r.source, source) || remote && r.Made.Archive == "") && floats(*chart):
		return fmt.Errorf("has a range of versions, and %s does not run its chart: write one version, or leave it out with -l", p.From)
	case !ok || !sameSource(r.source, source) || remote != (r.Made.Archive != ""):
		return nil // It differs by design, and the stack file says all about it.
	case remote && (!pack.Satisfies(r.Made.Version, chart.Version) || chart.Digest != "" && chart.Digest != r.Made.Archive):
		return fmt.Errorf("asks for %s, and %s runs %s", cmp.Or(chart.Digest, chart.Version), r.where, r.describe())
	case remote:
		chart.Version, chart.Digest = r.Made.Version, r.Made.Archive
		return nil
	}
	key := pack.Digest(chart.Archive)
	if digests[key] == "" {
		contents, err := pack.Open(chart.Archive)
		if err != nil {
			return err
		}
		digests[key] = contents.Digest
	}
	if cmp.Or(release.Provenance.Files, digests[key]) == r.identity() {
		return nil
	}
	return errors.New("has other files than " + r.where + " runs: check out " + cmp.Or(r.Origin.Commit, "what was deployed there") + ", or deploy " + p.From + " again")
}

// floats reports whether a remote chart may resolve to another version tomorrow.
func floats(chart api.Chart) bool {
	_, inexact := semver.StrictNewVersion(strings.TrimPrefix(chart.Version, "v"))
	base := path.Base(chart.Ref)
	return chart.Ref != "" && chart.Digest == "" && inexact != nil && !strings.ContainsAny(base, ":@") && !strings.HasSuffix(base, "gz")
}

// LastChange returns the commit that has last changed the environment, if it is known.
func (p *Promotion) LastChange() (commit string) {
	var last time.Time
	for _, id := range slices.Sorted(maps.Keys(p.releases)) {
		if r := p.releases[id]; r.Updated.After(last) {
			commit, last = r.Origin.Commit, r.Updated
		}
	}
	return commit
}
