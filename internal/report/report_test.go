package report

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/gomarkdown/markdown"
	"github.com/gomarkdown/markdown/ast"
	"pgregory.net/rapid"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/plaintext"
)

var start = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func finished(name string, phase api.Phase, seconds int, needs ...string) api.ReleaseStatus {
	return api.ReleaseStatus{
		Namespace: "shop", Name: name, Phase: phase, Needs: needs,
		StartedAt: start, FinishedAt: start.Add(time.Duration(seconds) * time.Second),
	}
}

func failedRun() api.RunStatus {
	db, backend, jobs := finished("db", api.PhaseDeployed, 3), finished("api", api.PhaseFailed, 75, "shop/db"), finished("日本", api.PhaseFailed, 12, "shop/db")
	db.Revision, db.Chart = 4, "postgres-16.1.0"
	backend.Step, backend.Message = "wait", "ImagePullBackOff:\n  no such image\n"
	jobs.Step, jobs.Message = backend.Step, backend.Message
	web := api.ReleaseStatus{Namespace: "shop", Name: "web", Phase: api.PhaseBlocked, Message: "needs shop/api", Needs: []string{"shop/api"}}
	return api.RunStatus{
		ID: "r1", Operation: api.OperationDeploy, Stack: "shop", Cluster: "eu", Phase: api.PhaseFailed, Origin: api.Origin{Actor: "ci"},
		StartedAt: start, FinishedAt: start.Add(78 * time.Second), Releases: []api.ReleaseStatus{db, backend, jobs, web},
	}
}

func written(write func(io.Writer) error) string {
	var out strings.Builder
	if err := write(&out); err != nil {
		panic(err)
	}
	return out.String()
}

func of(write func(io.Writer, api.RunStatus) error, run api.RunStatus) string {
	return written(func(w io.Writer) error { return write(w, run) })
}

func drawn(format string, releases []api.ReleaseStatus) string {
	return written(func(w io.Writer) error { return Graph(w, format, api.RunStatus{Releases: releases}) })
}

func markdownOf(run api.RunStatus, link string) string {
	return written(func(w io.Writer) error { return GitHubSummary(w, run, link) })
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if want = strings.TrimPrefix(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func has(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in\n%.3000s", part, got)
		}
	}
}

func TestTheSummaryGroupsEqualCausesAndShowsThemWhole(t *testing.T) {
	same(t, of(Summary, failedRun()), `
RELEASE    PHASE     REVISION  CHART            TIME   DETAIL
shop/db    deployed  4         postgres-16.1.0  3.0s
shop/api   failed                               1m15s  wait
shop/日本  failed                               12s    wait
shop/web   blocked

shop/web: blocked
    needs shop/api

shop/api, shop/日本: failed (wait)
    ImagePullBackOff:
      no such image

deploy shop on eu: failed in 1m18s: 2 failed, 1 blocked, 1 deployed
run r1, by ci
`)
}

func TestARolloutNamesItsClusters(t *testing.T) {
	run := api.RunStatus{Phase: api.PhaseWaiting, Clusters: []api.ClusterStatus{{Name: "us", Wave: 2, Phase: api.PhaseWaiting, Message: "needs approval"}}}
	for _, cluster := range []string{"eu", "us"} {
		for _, r := range failedRun().Releases[:2] {
			r.Cluster = cluster
			run.Releases = append(run.Releases, r)
		}
	}
	has(t, of(Summary, run), "us       2     waiting  needs approval", "eu:shop/api, us:shop/api: failed")
	has(t, of(JUnit, run), `<testsuite name="eu" tests="2"`, `<testsuite name="us" tests="2"`)
	has(t, drawn("text", run.Releases), "us:shop/api  failed    1m15s  us:shop/db\n")
}

func TestRunsAreListedOneALine(t *testing.T) {
	list := func(runs ...api.RunStatus) string { return written(func(w io.Writer) error { return Runs(w, runs) }) }
	same(t, list(), "No runs.\n")
	same(t, list(failedRun()), `
RUN  OPERATION  STACK  CLUSTER  PHASE   STARTED              TIME   BY
r1   deploy     shop   eu       failed  `+start.Local().Format(time.DateTime)+`  1m18s  ci
`)
}

func TestNoReportOfAnUnsuccessfulRunIsGreen(t *testing.T) {
	has(t, of(JUnit, failedRun()), `tests="4" failures="2" errors="0" skipped="1" time="78.000"`)
	same(t, of(GitHubAnnotations, failedRun()), "::error title=deploy shop on eu::shop/api, shop/日本: failed (wait)%0AImagePullBackOff:%0A  no such image\n")
	alone := api.RunStatus{Phase: api.PhaseInterrupted, Message: "no worker"}
	has(t, of(JUnit, alone), `tests="1" failures="0" errors="1"`, "no worker")
	has(t, of(GitHubAnnotations, alone), "::error", "no worker")
	same(t, of(GitHubAnnotations, api.RunStatus{Phase: api.PhaseDeployed, Releases: failedRun().Releases[:1]}), "")
}

func TestGraphsShowTheCriticalPath(t *testing.T) {
	releases := failedRun().Releases
	has(t, drawn("text", releases), "1      shop/api   failed    1m15s  shop/db\n", "critical path, 1m18s: shop/db -> shop/api")
	has(t, drawn("mermaid", releases), `n1["shop/api<br>failed, 1m15s"]`, "n0 ==> n1", "n0 --> n2")
	has(t, drawn("dot", releases), `n1 [label="shop/api\nfailed, 1m15s"`, "n0 -> n1 [penwidth=3];", "n0 -> n2;")
	same(t, drawn("text", []api.ReleaseStatus{{Namespace: "a", Name: "b", Needs: []string{"a/c"}}}), `
DEPTH  RELEASE  PHASE         NEEDS
0      a/c      not selected
1      a/b                    a/c
`)
	if err := Graph(io.Discard, "png", api.RunStatus{}); err == nil {
		t.Error("an unknown format was accepted")
	}
}

func TestHugeRunsStayWithinLimitsAndKeepTheirFailures(t *testing.T) {
	run := api.RunStatus{Phase: api.PhaseFailed}
	for i := range 5000 {
		r := finished(fmt.Sprint("r", i), api.PhaseDeployed, 1)
		if r.Message = strings.Repeat("|", 600); i >= 4900 {
			r.Phase, r.Message = api.PhaseFailed, fmt.Sprint(strings.Repeat("log\n", 6000), "last words ", i)
		}
		run.Releases = append(run.Releases, r)
	}
	page := markdownOf(run, "https://temporal.example/run?a=1")
	if len(page) >= 1<<20 {
		t.Errorf("%d bytes of Markdown", len(page))
	}
	has(t, page, "last words 4900", "did not fit", "[Open the run](<https://temporal.example/run?a=1>)")
	has(t, of(Summary, run), "last words 4999", "… and 4800 deployed")
	if lines := strings.Count(of(GitHubAnnotations, run), "\n"); lines != maxAnnotations {
		t.Errorf("%d annotations", lines)
	}
}

func TestCleanKeepsOnlyText(t *testing.T) {
	for text, want := range map[string]string{
		"\x1b[1;31mred\x1b[0m\x1b[2J":      "red",
		"a\x1b]0;title\ab\x1b]8;;x\x1b\\c": "abc",
		"a\x1b]unfinished\nb\x1bc\x1b":     "a\nb",
		"a\r\nb\rc\td\x00\b\x7f\u009b2J":   "a\nb\nc\td",
		"日本\u202e\xff":                     "日本\ufffd",
	} {
		same(t, plaintext.Clean(text), want)
	}
}

var awkward = rapid.Map(rapid.SliceOfN(rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
	"\n", "\r", " ", "::", "::error::", "##[", "##vso[", "#", "\x1b[2J", "\x1b", "\xff", "```", "|", `\`, `"`, "<b>", "]]>", "[x](y)", "*a*", "日本語", "%0A",
})), 0, 6), func(parts []string) string { return strings.Join(parts, "") })

var awkwardRun = rapid.Custom(func(t *rapid.T) api.RunStatus {
	text := func() string { return awkward.Draw(t, "text") }
	phase := func() api.Phase { return rapid.SampledFrom(byUrgency).Draw(t, "phase") }
	run := api.RunStatus{ID: text(), Stack: text(), Phase: phase(), Message: text(), Origin: api.Origin{Actor: text(), Pipeline: text()}}
	for range rapid.IntRange(0, 3).Draw(t, "clusters") {
		run.Clusters = append(run.Clusters, api.ClusterStatus{Name: text(), Phase: phase(), Message: text()})
	}
	for range rapid.IntRange(0, 6).Draw(t, "releases") {
		run.Releases = append(run.Releases, api.ReleaseStatus{
			Namespace: text(), Name: text(), Phase: phase(), Step: text(), Message: text(), Chart: text(), Needs: []string{text()}, StartedAt: start,
		})
	}
	return run
})

var (
	runnerCommand = regexp.MustCompile(`(?m)^\s*::|##(vso)?\[`)
	annotation    = regexp.MustCompile(`^(::(error|warning) title=[^:,\n]*::[^\n]*\n)*$`)
	mermaidLines  = regexp.MustCompile(`^flowchart LR\n(  (n\d+\["([^"<>&\n` + "`" + `]|<br>)*"\]|style .*|n\d+ [-=]{2}> n\d+)\n)*$`)
	dotNode       = regexp.MustCompile(`^  n\d+ \[label="([^"\\]|\\.)*"(, style=filled, fillcolor="#\w+", penwidth=\d)?\];\n$`)
)

func TestUsersTextStaysTextInEveryFormat(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		run := awkwardRun.Draw(t, "run")
		var log strings.Builder
		progress := NewProgress(&log)
		progress.Update(run)
		progress.Note(run.Message)
		progress.Close()
		page, junit, mermaid, dot := markdownOf(run, "javascript:"+run.ID), of(JUnit, run), drawn("mermaid", run.Releases), drawn("dot", run.Releases)
		runs := written(func(w io.Writer) error { return Runs(w, []api.RunStatus{run}) })
		for _, out := range []string{log.String(), of(Summary, run), runs, drawn("text", run.Releases), page, junit, mermaid, dot} {
			control := strings.ContainsFunc(out, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
			if control || runnerCommand.MatchString(out) || !utf8.ValidString(out) {
				t.Fatalf("unsafe for a log: %q", out)
			}
		}
		if out := of(GitHubAnnotations, run); !annotation.MatchString(out) || strings.Contains(out, "##[") {
			t.Fatalf("annotations: %q", out)
		}
		if err := xml.Unmarshal([]byte(junit), new(junitReport)); err != nil || !mermaidLines.MatchString(mermaid) {
			t.Fatalf("%v in %s\nor a bad graph: %s", err, junit, mermaid)
		}
		for line := range strings.Lines(dot) {
			if strings.Contains(line, "label=") && !dotNode.MatchString(line) {
				t.Fatalf("DOT: %q", line)
			}
		}
		ast.WalkFunc(markdown.Parse([]byte(page), nil), func(n ast.Node, _ bool) ast.WalkStatus {
			switch n.(type) {
			case *ast.HTMLSpan, *ast.HTMLBlock, *ast.Link, *ast.Image, *ast.Emph, *ast.Code, *ast.List:
				t.Fatalf("a %T in\n%s", n, page)
			}
			return ast.GoToNext
		})
	})
}

func TestARolloutsCriticalPathLeadsThroughEveryWave(t *testing.T) {
	run := api.RunStatus{Clusters: []api.ClusterStatus{{Name: "eu", Wave: 1}, {Name: "us", Wave: 2}, {Name: "asia", Wave: 2}}}
	for i, cluster := range run.Clusters {
		release := finished("web", api.PhaseDeployed, 20)
		release.Cluster, release.FinishedAt = cluster.Name, release.FinishedAt.Add(-time.Duration(i)*5*time.Second)
		run.Releases = append(run.Releases, release)
	}
	has(t, written(func(w io.Writer) error { return Graph(w, "text", run) }), "critical path, 35s: eu:shop/web -> us:shop/web\n")
}

func TestAFailureLeadsWithItsReasonAndNotWithTheStepThatMetIt(t *testing.T) {
	run := api.RunStatus{Phase: api.PhaseFailed, Releases: []api.ReleaseStatus{
		{Namespace: "shop", Name: "api", Phase: api.PhaseFailed, Reason: api.ReasonOwner, Step: "acquire lock", Message: "the release belongs to the stack old"},
		{Namespace: "shop", Name: "db", Phase: api.PhaseFailed, Step: "acquire lock", Message: "odd"},
		{Namespace: "shop", Name: "web", Phase: api.PhaseFailed, Reason: "of a later version", Step: "apply", Message: "no"},
	}}
	var summary, junit, annotations, page strings.Builder
	if err := errors.Join(Summary(&summary, run), JUnit(&junit, run), GitHubAnnotations(&annotations, run), GitHubSummary(&page, run, "")); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{summary.String(), junit.String(), annotations.String(), page.String()} {
		if !strings.Contains(text, "wrong owner") || strings.Contains(text, "acquire lock") || !strings.Contains(text, "apply") {
			t.Errorf("got\n%s", text)
		}
	}
}

func TestTheColumnsThatDoNotFitFollowTheirRowAndNoCommandIsBroken(t *testing.T) {
	const advice = "helmflow remediate a-cluster-with-a-long-name:a-namespace/a-release --action uninstall"
	text := table{
		{"RELEASE", "CHART", "IMAGES", "DETAIL"},
		{"shop/api", strings.Repeat("c", 40), strings.Repeat("i", 40), strings.Repeat("word ", 20) + "ends; to remove it: " + advice},
	}.text()
	require.Contains(t, text, "\n    images "+strings.Repeat("i", 40)+"\n")
	require.Contains(t, text, "to remove it:\n    "+advice+"\n")
	require.NotRegexp(t, `(?m)^.{81}`, strings.Replace(text, advice, "", 1))
}

func TestASummarySaysACauseOnceAndOnlyCountsWhatIsUnchanged(t *testing.T) {
	const cause = "pre-upgrade hook: Job/api-migrate failed: it has reached its backoff limit"
	run := api.RunStatus{
		Phase: api.PhaseFailed, Message: "wave 1 ended failed: on eu, shop/api: " + cause,
		Clusters: []api.ClusterStatus{{Name: "eu", Phase: api.PhaseFailed, Message: "shop/api: " + cause}},
		Releases: []api.ReleaseStatus{
			{Cluster: "eu", Namespace: "shop", Name: "api", Phase: api.PhaseFailed, Message: cause},
			{Cluster: "eu", Namespace: "shop", Name: "quiet", Phase: api.PhaseUnchanged},
		},
	}
	var out strings.Builder
	require.NoError(t, Summary(&out, run))
	require.Equal(t, 1, strings.Count(out.String(), "backoff limit"), out.String())
	require.Contains(t, out.String(), "… and 1 unchanged")
	require.Contains(t, out.String(), "wave 1 ended failed: on eu, shop/api\n")
	require.NotContains(t, out.String(), "quiet")
}
