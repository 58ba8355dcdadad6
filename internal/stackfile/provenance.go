package stackfile

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/helmflow/helmflow/api"
)

// Source is how the stack file names a release's chart, before any reference is replaced. It
// is thus the same in environments that differ only by their variables.
type Source struct {
	Chart, Repo string
	// Path is that of a local chart, with references replaced.
	Path string
	// Manifests are the paths of the release's manifests, with references replaced.
	Manifests []string
	// Unknown names, with Options.StandIns or WithoutSecrets, what has not been read.
	Unknown []string
	// Open says that a whole document of values is among it, which may set anything.
	Open bool
	// Uncompared names the sources of values whose content is on no record, so that a promotion cannot compare it.
	Uncompared []string
}

var (
	chartFields  = []string{"chart", "repo", "version", "digest", "verify", "keyring", "chartContent"}
	valuesFields = []string{"manifests", "values", "set", "setString", "valuesFrom", "requiredValues", "patches", "images", "health"}
)

// noteFields takes in what has come of the references in a draft's fields. Only a field that is needed must be complete.
func (l *loader) noteFields(d *draft, deployed bool) {
	if d.scope == nil {
		return
	}
	d.filling.add(&filling{uses: l.everywhereFilling.uses})
	eachFilling(reflect.ValueOf(d.settings), "", func(key string, f *filling) {
		d.filling.add(&filling{uses: f.uses})
		switch {
		case slices.Contains(chartFields, key) && (!deployed || l.StructureOnly):
		case slices.Contains(valuesFields, key) && (!deployed || l.StructureOnly || l.ChartsOnly):
		default:
			l.reportMissing(f)
		}
	})
}

// provenance follows the reading of all that a chosen release has.
func (l *loader) provenance(d *draft, overridden bool) api.Provenance {
	p := d.scope.varsOf(d.filling.uses)
	p.Overridden, p.Files = overridden && l.Environment != "", d.filesDigest
	p.Sources, d.uncompared = l.sourceDigests(d), l.uncompared(d)
	size := 0
	for name, value := range p.Vars {
		size += len(name) + len(value)
	}
	if size > maxReleaseVars {
		l.fault(d.at, "the variables of release %s take more than the limit of %d KiB: put long ones into files, under valuesFrom", d.name, maxReleaseVars>>10)
	}
	return p
}

// varsOf returns the values that some variables have in the scope, and which of them were given.
func (s *scope) varsOf(names []string) (p api.Provenance) {
	for _, name := range slices.Sorted(slices.Values(names)) {
		if p.Vars == nil {
			p.Vars = map[string]string{}
		}
		m := s.lookup("vars." + name)
		if p.Vars[name] = m.Text; m.given {
			p.Given = append(p.Given, name)
		}
	}
	return p
}

func (d *draft) source() Source {
	path := ""
	if d.Chart.usable() && looksLocal(d.Chart.value) {
		path = d.Chart.at.path(d.Chart.value)
	}
	return Source{
		Path:  path,
		Chart: cmp.Or(d.Chart.written, d.Chart.value), Repo: cmp.Or(d.Repo.written, string(d.Repo.value)), Unknown: d.unknown, Open: d.open,
		Manifests:  convert(d.Manifests.value, func(path field[string]) string { return path.value }),
		Uncompared: d.uncompared,
	}
}

// entriesOf names each release by its file and its number there. A line may have several releases, and environments
// may include different files.
func entriesOf(drafts []draft) map[string]string {
	entries, counts := map[string]string{}, map[string]int{}
	for i := range drafts {
		file := drafts[i].at.source.name
		counts[file]++
		entries[drafts[i].id()] = fmt.Sprintf("%s#%d", file, counts[file])
	}
	return entries
}

func (l *loader) givenVars() map[string]string {
	if l.variables == nil {
		return nil
	}
	given := maps.Clone(l.variables.given)
	for name := range l.variables.declared {
		if m := l.everywhere.lookup("vars." + name); m.given && m.err == nil {
			given[name] = m.Text
		}
	}
	return given
}

// noteUnused has the selected releases vouch for the given variables that none of the cluster's releases would
// record. A promotion must bring them to an environment that uses them, and --keep-vars must keep a release absent.
func (l *loader) noteUnused(drafts []draft, selected []api.Release) {
	absent := func(d draft) bool { return !d.State.value.Present() }
	if l.Environment == "" && !slices.ContainsFunc(drafts, absent) || l.StructureOnly || l.ChartsOnly {
		return
	}
	unused := l.givenVars()
	for i := range drafts {
		if !absent(drafts[i]) {
			maps.DeleteFunc(unused, func(name, _ string) bool { return slices.Contains(drafts[i].filling.uses, name) })
		}
	}
	if size := len(fmt.Sprint(unused)); size > maxReleaseVars {
		l.report("--var", 0, fmt.Sprintf("variables that no release uses take more than the limit of %d KiB: leave them out", maxReleaseVars>>10))
	}
	for i := 0; i < len(selected) && len(unused) > 0; i++ {
		p := &selected[i].Provenance
		if selected[i].State == api.StateIgnored && len(p.Vars) == 0 {
			continue // Nothing is written for it.
		}
		more := maps.Clone(unused)
		maps.DeleteFunc(more, func(name, _ string) bool { _, own := p.Vars[name]; return own })
		p.Given = slices.Sorted(slices.Values(slices.AppendSeq(p.Given, maps.Keys(more))))
		maps.Copy(more, p.Vars)
		p.Vars = more
	}
}
