package report

import (
	"cmp"
	"encoding/xml"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

type junitCounts struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
	Errors   int `xml:"errors,attr"`
	Skipped  int `xml:"skipped,attr"`
}

type junitReport struct {
	XMLName xml.Name `xml:"testsuites"`
	Name    string   `xml:"name,attr"`
	junitCounts
	Time   string        `xml:"time,attr"`
	Suites []*junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name string `xml:"name,attr"`
	junitCounts
	Cases []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitOutcome `xml:"failure"`
	Error   *junitOutcome `xml:"error"`
	Skipped *junitOutcome `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitOutcome struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// JUnit writes the run as a JUnit report, with a suite for each cluster and a
// case for each release. A release that failed is a failure, one that was cut
// short an error, and one that never ran to its end is skipped.
func JUnit(w io.Writer, run api.RunStatus) error {
	report := junitReport{Name: title(&run), Time: seconds(run.StartedAt, run.FinishedAt)}
	suites := map[string]*junitSuite{}
	add := func(name string, r *api.ReleaseStatus) {
		class := cmp.Or(oneLine(joinSet(".", run.Stack, cmp.Or(r.Cluster, run.Cluster)), messageWidth), "helmflow")
		if suites[class] == nil {
			suites[class] = &junitSuite{Name: class}
			report.Suites = append(report.Suites, suites[class])
		}
		c := newJUnitCase(name, class, r)
		suites[class].Cases = append(suites[class].Cases, c)
		suites[class].count(c)
		report.count(c)
	}
	for _, r := range pointers(run.Releases) {
		add(oneLine(r.ID(), nameWidth), r)
	}
	if failedAlone(&run) {
		add(title(&run), &api.ReleaseStatus{Phase: run.Phase, Message: run.Message, StartedAt: run.StartedAt, FinishedAt: run.FinishedAt})
	}
	data, err := xml.MarshalIndent(report, "", "  ")
	if err != nil {
		return err
	}
	return writeLog(w, xml.Header+string(data)+"\n")
}

func newJUnitCase(name, class string, r *api.ReleaseStatus) junitCase {
	c := junitCase{Name: name, Class: class, Time: seconds(r.StartedAt, r.FinishedAt)}
	outcome := &junitOutcome{Message: joinSet(": ", phaseName(r.Phase), detail(r)), Text: fullText(r.Message)}
	switch {
	case r.Phase == api.PhaseSkipped, r.Phase == api.PhaseBlocked, !r.Phase.Final():
		c.Skipped = outcome
	case r.Phase.Succeeded():
		c.Output = joinSet("\n", outcome.Message, fullText(strings.Join(r.Warnings, "\n")))
	case r.Phase.ExitCode() == api.PhaseFailed.ExitCode():
		c.Failure = outcome
	default:
		c.Error = outcome
	}
	return c
}

func (n *junitCounts) count(c junitCase) {
	n.Tests++
	switch {
	case c.Failure != nil:
		n.Failures++
	case c.Error != nil:
		n.Errors++
	case c.Skipped != nil:
		n.Skipped++
	}
}

func seconds(start, finish time.Time) string {
	d, _ := elapsed("", start, finish, start)
	return strconv.FormatFloat(d.Seconds(), 'f', 3, 64)
}
