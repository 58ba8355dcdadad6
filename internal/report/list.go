package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Place is one release on one cluster, and why nothing could be found out about it.
type Place struct {
	Environment string `json:"environment,omitempty"`
	Cluster     string `json:"cluster,omitempty"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
	Error       string `json:"error,omitempty"`
}

func placeOf(environment string, f protocol.Finding) Place {
	return Place{environment, f.Cluster, f.Namespace, f.Name, f.Error}
}

func (p Place) cells(more ...string) []string {
	cells := append([]string{p.Environment, p.Cluster, p.Namespace + "/" + p.Name}, more...)
	for i, cell := range cells {
		cells[i] = oneLine(cell, messageWidth)
	}
	return cells
}

// problem adds the place to those that its error has hit.
func (p Place) problem(all *[]*problem) {
	if p.Error == "" {
		return
	}
	i := slices.IndexFunc(*all, func(other *problem) bool { return other.message == fullText(p.Error) })
	if i < 0 {
		i, *all = len(*all), append(*all, &problem{phase: "unknown", message: fullText(p.Error)})
	}
	(*all)[i].releases = append((*all)[i].releases, p.name())
}

func (p Place) name() string {
	return joinSet(":", oneLine(p.Cluster, nameWidth), oneLine(p.Namespace+"/"+p.Name, nameWidth))
}

func writeTable(w io.Writer, t table, empty string, problems []*problem) error {
	sections := []string{cmp.Or(t.text(), empty)}
	for _, p := range problems {
		sections = append(sections, p.heading()+"\n"+indent(p.message))
	}
	return writeLog(w, strings.Join(sections, "\n"))
}

// Listed is one line of "helmflow list", and its JSON.
type Listed struct {
	Place
	// Status is Helm's, or else "not-installed" or "unknown".
	Status     string            `json:"status"`
	Revision   int               `json:"revision,omitempty"`
	Chart      string            `json:"chart,omitempty"`
	Version    string            `json:"version,omitempty"`
	AppVersion string            `json:"appVersion,omitempty"`
	Digest     string            `json:"digest,omitempty"`
	Images     []string          `json:"images,omitempty"`
	Vars       map[string]string `json:"vars,omitempty"`
	Updated    time.Time         `json:"updated,omitzero"`
	Run        string            `json:"run,omitempty"`
	Origin     api.Origin        `json:"origin,omitzero"`
	// FailedImages are as in protocol.Listing.
	FailedImages []string `json:"failedImages,omitempty"`
	// TestsFailed says that the revision has failed its chart's tests, whatever its status.
	TestsFailed bool `json:"testsFailed,omitempty"`
	// Verified says that it has passed a soak, and Rejection why it has failed one.
	Verified  bool   `json:"verified,omitempty"`
	Rejection string `json:"rejection,omitempty"`
	// Owner is set if another stack or environment has deployed it.
	Owner  string           `json:"owner,omitempty"`
	Freeze *protocol.Freeze `json:"freeze,omitempty"`
}

// NewListed reads the answer to protocol.QuestionList.
func NewListed(stack, environment string, f protocol.Finding) Listed {
	row, l := Listed{Place: placeOf(environment, f), Status: "not-installed", Revision: f.Revision, Freeze: f.Freeze}, f.Listing
	if f.Failed() {
		row.Status = "unknown"
	} else if l != nil {
		row.Status, row.Chart, row.Version, row.AppVersion, row.Digest = l.Status, l.Chart, l.Version, l.AppVersion, cmp.Or(l.Made.Archive, l.Made.Content)
		row.Images, row.Vars, row.Updated, row.Run, row.Origin, row.TestsFailed = l.Images, l.Made.Vars, l.Updated, l.Run, l.Origin, l.TestsFailed
		row.Rejection, row.FailedImages = l.Proof.Rejection, l.FailedImages
		row.Verified = (l.Proof.Own || l.Proof.Wave) && row.Rejection == ""
		if f.Stack != "" && (f.Stack != stack || l.Environment != environment) {
			row.Owner = joinSet("/", f.Stack, l.Environment)
		}
	}
	return row
}

// List writes what runs where.
func List(w io.Writer, rows []Listed) error {
	t := table{{"ENVIRONMENT", "CLUSTER", "RELEASE", "STATUS", "REVISION", "CHART", "UPDATED", "BY", "OWNER", "VARIABLES", "IMAGES"}}
	var problems []*problem
	var held frozen
	for _, row := range rows {
		revision, updated := "", ""
		if row.problem(&problems); row.Revision > 0 {
			revision, updated = strconv.Itoa(row.Revision), row.Updated.Local().Format(time.DateTime)
		}
		if row.TestsFailed {
			row.Status += ", tests failed"
		}
		if row.Rejection != "" {
			row.Status += ", rejected"
		} else if row.Verified {
			row.Status += ", verified"
		}
		if held.add(row.name(), row.Freeze); row.Freeze != nil && row.Freeze.Partial {
			row.Status += ", partly frozen"
		} else if row.Freeze != nil {
			row.Status += ", frozen"
		}
		chart := joinSet("-", row.Chart, row.Version)
		images := joinSet("; ", fewOf(row.Images), labelled("failed: ", fewOf(row.FailedImages)))
		t = append(t, row.cells(row.Status, revision, chart, updated, row.Origin.Actor, row.Owner, assignments(row.Vars), images))
	}
	if err := writeTable(w, t, "No releases.\n", problems); err != nil || held == nil {
		return err
	}
	return Lines(w, "\n"+strings.Join(held.lines(), "\n"))
}

func assignments(vars map[string]string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(vars)) {
		parts = append(parts, name+"="+oneLine(vars[name], 60))
	}
	return strings.Join(parts, " ")
}

func fewOf(images []string) string {
	const shown = 3
	if len(images) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(images[:shown], " "), len(images)-shown)
	}
	return strings.Join(images, " ")
}

// Aged is one line of "helmflow outdated", and its JSON.
type Aged struct {
	Place
	Chart string `json:"chart"`
	Range string `json:"range,omitempty"`
	// Current is the deployed or the locked version, if there is one.
	Current string `json:"current,omitempty"`
	protocol.Versions
	// Outdated says that Newest is above Current, or without that above InRange.
	Outdated bool `json:"outdated"`
}

// NewAged reads the answer to protocol.QuestionVersions.
func NewAged(environment string, chart api.Chart, f protocol.Finding) Aged {
	name, _, _ := strings.Cut(chart.Ref, "?") // A signed link has its token there.
	row := Aged{Place: placeOf(environment, f), Chart: name, Range: chart.Version}
	if f.Listing != nil {
		row.Current = cmp.Or(f.Listing.Made.Version, f.Listing.Version)
	}
	if f.Versions != nil {
		row.Versions = *f.Versions
	}
	have, haveErr := semver.NewVersion(cmp.Or(row.Current, row.InRange))
	newest, newestErr := semver.NewVersion(row.Newest)
	row.Outdated = haveErr == nil && newestErr == nil && newest.GreaterThan(have)
	return row
}

// Outdated writes each chart's versions.
func Outdated(w io.Writer, rows []Aged, locked bool) error {
	t := table{{"ENVIRONMENT", "CLUSTER", "RELEASE", "CHART", "RANGE", "DEPLOYED", "IN RANGE", "NEWEST", "NOTE"}}
	if locked {
		t[0][5] = "LOCKED"
	}
	var problems []*problem
	for _, row := range rows {
		note := ""
		switch row.problem(&problems); {
		case row.InRange == "" && row.Newest != "":
			note = "no version is in the range"
		case row.Outdated && row.Newest != row.InRange:
			note = "newer outside the range"
		case row.Outdated:
			note = "newer in the range"
		}
		t = append(t, row.cells(row.Chart, row.Range, cmp.Or(row.Current, "-"), cmp.Or(row.InRange, "-"), cmp.Or(row.Newest, "-"), note))
	}
	return writeTable(w, t, "No release has a chart from a repository.\n", problems)
}
