// Package promotion proves that a checkout is what one environment runs, and takes that environment's charts and
// given variables over to another.
package promotion

import (
	"cmp"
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
	cluster, id string
	// unproved says why the release was not looked at. Then nothing else is known of it.
	unproved string
	revision int
	source   stackfile.Source
	// archive is the digest of the checkout's local chart, once that is known to be the one that runs.
	archive string
	protocol.Listing
}

func (r *running) where() string { return r.id + " on " + r.cluster }

// Promotion is what an environment runs.
type Promotion struct {
	From string
	// Stack is the stack file as that environment reads it, without charts and values.
	Stack *stackfile.Resolved
	// Vars are those that it was given from outside the stack file.
	Vars map[string]string
	// settled are the variables that flags give anew.
	settled map[string]string
	all     []*running
	// declared has the releases that are not absent, under each of their entry, their ID and their name.
	// An entry that is absent on all clusters has an empty list.
	declared map[string][]*running
	// differences say how what is to be deployed is not what the environment runs.
	differences []string
	// uncompared names what is to be deployed without a comparison.
	uncompared []string
}

// Survey checks that an environment has settled on one version. findings has, for each of its clusters, a listing of
// each of its releases. settled are the variables that flags give anew.
func Survey(from *stackfile.Resolved, findings [][]protocol.Finding, settled map[string]string) (*Promotion, error) {
	p := &Promotion{From: from.Environment, Stack: from, Vars: map[string]string{}, settled: settled}
	p.declared = map[string][]*running{}
	var faults []string
	for c, cluster := range from.Clusters {
		states := map[string]api.State{}
		for _, release := range cluster.Stack.Releases {
			states[release.ID()] = release.State
		}
		for _, id := range cluster.Declared {
			state, selected := states[id]
			entry := cluster.Entries[id]
			switch {
			case !selected:
				why := "is not selected in " + p.From + ", where it has other labels: select it by name"
				p.declare(entry, &running{id: id, unproved: why})
			case state == api.StateIgnored:
				why := "has state: ignored in " + p.From + ", so nothing proves it: " +
					"make it present or absent there, or leave it out with -l"
				p.declare(entry, &running{id: id, unproved: why})
			case state == api.StateAbsent && p.declared[entry] == nil:
				p.declared[entry] = []*running{}
			}
		}
		for _, finding := range findings[c] {
			r := &running{cluster: cluster.Name, id: finding.ID(), revision: finding.Revision}
			if states[r.id] == api.StateAbsent {
				p.RequireGone(cluster.Name, finding, "has state: absent here")
				continue
			}
			why := cmp.Or(unfit(from, finding), unverified(cluster.Stack, finding))
			if why != "" {
				faults = append(faults, r.where()+" "+why)
				continue
			}
			r.source, r.Listing = cluster.Sources[r.id], *finding.Listing
			same := withSource(p.declared[cluster.Entries[r.id]], r.source)
			if len(same) > 0 && !sameChart(same[0].Made, r.Made) {
				faults = append(faults, same[0].describe()+", and "+r.describe())
			}
			p.declare(cluster.Entries[r.id], r)
			p.all = append(p.all, r)
		}
	}
	faults = append(faults, p.takeVars()...)
	if len(faults) > 0 {
		return nil, fmt.Errorf("%s cannot be promoted; deploy %[1]s first:%s", p.From, indented(faults))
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
		return fmt.Sprintf("does not say what its revision %d was made from, as Helm or an older helmflow has "+
			"written it last (--redeploy makes one that does)", finding.Revision)
	case finding.Stack != from.Name || l.Environment != from.Environment:
		return fmt.Sprintf("was not deployed by the stack %s for that environment", from.Name)
	}
	return finding.Listing.Unsettled
}

// unverified says which of the environment's soaks a release has not passed.
func unverified(stack api.Stack, finding protocol.Finding) string {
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

func (p *Promotion) takeVars() (faults []string) {
	givenTo := map[string]string{}
	for _, r := range p.all {
		for _, name := range r.Made.Given {
			_, settled := p.settled[name]
			if !settled && givenTo[name] == "" {
				p.Vars[name], givenTo[name] = r.Made.Vars[name], r.where()
			}
		}
	}
	for _, r := range p.all {
		for _, name := range slices.Sorted(maps.Keys(r.Made.Vars)) {
			value := r.Made.Vars[name]
			if givenTo[name] != "" && value != p.Vars[name] {
				const format = "%s has %s=%s, and %s has %[2]s=%[5]s"
				faults = append(faults, fmt.Sprintf(format, givenTo[name], name, p.Vars[name], r.where(), value))
			}
		}
	}
	return faults
}

// TakeVarsOfOthers adds the variables that only releases which are not selected were given, where those agree. The
// selected ones may use them in another environment. findings has all releases.
func (p *Promotion) TakeVarsOfOthers(findings [][]protocol.Finding) {
	for name, value := range Given(findings) {
		_, settled := p.settled[name]
		differs := func(found protocol.Finding) bool {
			has, uses := cmp.Or(found.Listing, &protocol.Listing{}).Made.Vars[name]
			return uses && has != value
		}
		if !settled && !slices.ContainsFunc(slices.Concat(findings...), differs) {
			p.Vars[name] = value
		}
	}
}

// sameChart reports whether two revisions have one chart, whatever variables have made of manifests.
func sameChart(a, b protocol.Made) bool {
	if a.Files == "" && a.Complete != "" && b.Complete != "" {
		return a.Complete == b.Complete
	}
	return cmp.Or(a.Files, a.Content) == cmp.Or(b.Files, b.Content)
}

func (r *running) describe() string {
	digest := cmp.Or(r.Made.Files, r.Made.Archive, r.Made.Complete, r.Made.Content)
	return fmt.Sprintf("%s runs %s-%s (%.19s)", r.where(), r.Chart, r.Version, digest)
}

// sameSource reports whether two releases have one chart, perhaps from different mirrors, or the same manifests.
func sameSource(a, b stackfile.Source) bool {
	if a.Path != "" && b.Path != "" {
		return a.Path == b.Path
	}
	return path.Base(a.Chart) == path.Base(b.Chart) && slices.Equal(a.Manifests, b.Manifests)
}

func indented(faults []string) string {
	more := len(faults) - shownFaults
	if more > 0 {
		faults = append(faults[:shownFaults:shownFaults], fmt.Sprintf("and %d more", more))
	}
	return "\n  " + strings.Join(faults, "\n  ")
}

// Differs notes a way in which what is to be deployed is not what the environment runs.
func (p *Promotion) Differs(format string, args ...any) {
	difference := fmt.Sprintf(format, args...)
	if !slices.Contains(p.differences, difference) {
		p.differences = append(p.differences, difference)
	}
}

// Differences lists them, each on a new line. It is empty if sameness has been proved.
func (p *Promotion) Differences() string {
	if len(p.differences) == 0 {
		return ""
	}
	return indented(p.differences)
}

// Warnings name what goes through though it is not proved to be as staged. They follow Apply.
func (p *Promotion) Warnings() (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(p.settled)) {
		var staged []string
		for _, r := range p.all {
			value, uses := r.Made.Vars[name]
			if uses && !slices.Contains(staged, name+"="+value) {
				staged = append(staged, name+"="+value)
			}
		}
		given := name + "=" + p.settled[name]
		if !slices.Equal(staged, []string{given}) {
			has := cmp.Or(strings.Join(staged, " and "), "no "+name)
			warnings = append(warnings, fmt.Sprintf("--var %s is not as staged: %s runs with %s", given, p.From, has))
		}
	}
	if len(p.uncompared) > 0 {
		names := slices.Compact(slices.Sorted(slices.Values(p.uncompared)))
		warnings = append(warnings, "not compared with what "+p.From+" runs: "+strings.Join(names, ", "))
	}
	return warnings
}

// Apply pins the remote charts and dependencies of a stack that has been packed. It follows Prove.
func (p *Promotion) Apply(to *stackfile.Resolved) {
	for _, cluster := range to.Clusters {
		for i := range cluster.Stack.Releases {
			release := &cluster.Stack.Releases[i]
			if release.State.Present() {
				p.pin(release, cluster.Sources[release.ID()], p.counterparts(cluster.Entries[release.ID()], *release))
			}
		}
	}
}

func (p *Promotion) pin(release *api.Release, source stackfile.Source, counterparts []*running) {
	looked := slices.DeleteFunc(slices.Clone(counterparts), func(r *running) bool { return r.unproved != "" })
	same := withSource(looked, source)
	var r *running
	if len(same) > 0 {
		r = same[0]
	}
	if r == nil {
		p.uncompared = append(p.uncompared, "the chart or manifests of "+release.ID())
	}
	p.uncompared = append(p.uncompared, source.Uncompared...)
	if release.Provenance.Overridden {
		p.uncompared = append(p.uncompared, "this command's --set and --values")
	}
	chart, shared := &release.Chart, r != nil && r.Made.Archive != ""
	switch {
	case len(counterparts) > 0 && len(looked) == 0:
		p.Differs("%s %s", release.ID(), counterparts[0].unproved)
	case slices.ContainsFunc(same, func(other *running) bool { return !sameChart(r.Made, other.Made) }):
		p.Differs("%s could be any of several releases that run different charts in %s: "+
			"declare it in a file that both environments read", release.ID(), p.From)
	case chart.Ref == "":
		digest := pack.Digest(chart.Archive)
		i := slices.IndexFunc(looked, func(r *running) bool { return r.archive == digest })
		if i >= 0 && len(looked[i].Made.Dependencies) > 0 {
			chart.Dependencies = looked[i].Made.Dependencies
		}
	case !shared && floats(*chart):
		p.Differs("%s has a range of versions, and %s does not run its chart: "+
			"write one version, or leave it out with -l", release.ID(), p.From)
	case !shared: // It differs by design, and the stack file says all about it.
	case !pack.Satisfies(r.Made.Version, chart.Version) || chart.Digest != "" && chart.Digest != r.Made.Archive:
		p.Differs("%s asks for %s, and %s", release.ID(), cmp.Or(chart.Digest, chart.Version), r.describe())
	default:
		chart.Version, chart.Digest, chart.Dependencies = r.Made.Version, r.Made.Archive, r.Made.Dependencies
	}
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
	for _, r := range p.all {
		if r.Updated.After(last) {
			commit, last = r.Origin.Commit, r.Updated
		}
	}
	return commit
}
