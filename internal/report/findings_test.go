package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/gomarkdown/markdown"
	"github.com/gomarkdown/markdown/ast"
	"github.com/gomarkdown/markdown/parser"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/internal/plaintext"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const replicasDiff = "@@ -1,2 +1,2 @@\n spec:\n-  replicas: 2\n+  replicas: 3\n"

var claimDeletion = protocol.ObjectChange{Kind: "PersistentVolumeClaim", Namespace: "shop", Name: "data", Change: protocol.ChangeDelete, Destructive: true}

func shopPlan() []protocol.Finding {
	return []protocol.Finding{
		{Namespace: "shop", Name: "db", Answer: protocol.AnswerNothing, DeployedChart: "db-1.0.0", Chart: "db", ChartVersion: "1.0.0"},
		{Namespace: "shop", Name: "cache", Answer: protocol.AnswerNothing, Reason: "its state is ignored"},
		{
			Namespace: "shop", Name: "api", Answer: protocol.AnswerUpgrade, Reason: "the chart changed", DeployedChart: "api-1.0.0", Chart: "api", ChartVersion: "1.1.0",
			Objects: []protocol.ObjectChange{{Kind: "Deployment", Namespace: "shop", Name: "api", Change: protocol.ChangeUpdate, Diff: replicasDiff}, claimDeletion},
			Hooks:   []string{"pre-upgrade Job/migrate"}, Warnings: []string{"this will fail: denied"},
		},
		{Namespace: "shop", Name: "web", Answer: protocol.AnswerInstall, Error: "template:\nline 3"},
		{Namespace: "shop", Name: "old", Answer: protocol.AnswerOrphan},
	}
}

func listed(write func(io.Writer, []protocol.Finding) error, findings []protocol.Finding) string {
	return written(func(w io.Writer) error { return write(w, findings) })
}

func commented(write func(io.Writer, string, []protocol.Finding) error, title string, findings []protocol.Finding) string {
	return written(func(w io.Writer) error { return write(w, title, findings) })
}

func TestAPlanGoesReleaseByReleaseAndRepeatsWhatItDestroys(t *testing.T) {
	same(t, listed(Plan, shopPlan()), `
✓ shop/db: unchanged, db-1.0.0
✓ shop/cache: unchanged, its state is ignored

~ shop/api: upgrade, api-1.0.0 → api-1.1.0
    the chart changed
  ! warning: this will fail: denied
  ~ update Deployment shop/api
        @@ -1,2 +1,2 @@
        spec:
      -   replicas: 2
      +   replicas: 3
  - DESTRUCTIVE: delete PersistentVolumeClaim shop/data
  > hook pre-upgrade Job/migrate

✗ shop/web: error
  ! error: template:
  !        line 3

? shop/old: orphan
    the stack no longer lists it; a deploy with --prune removes it

Plan: 1 could not be checked, 1 to upgrade, 1 orphaned, 2 unchanged; 1 warning; 1 destructive deletion
  - DESTRUCTIVE: delete PersistentVolumeClaim shop/data (release shop/api)
`)
	same(t, listed(Plan, nil), "Plan: no releases\n")
}

func TestColourChangesNoWordOfAPlan(t *testing.T) {
	coloured := reviewPlan(shopPlan()).text(true)
	has(t, coloured, "\x1b[32m+   replicas: 3\x1b[0m", "\x1b["+inkAlarm+"m- DESTRUCTIVE")
	same(t, plaintext.Clean(coloured), listed(Plan, shopPlan()))
}

func TestDriftNamesFieldsTheirAuthorsAndTheDiffsDirection(t *testing.T) {
	findings := []protocol.Finding{
		{Cluster: "eu", Namespace: "shop", Name: "api", Answer: protocol.AnswerDrifted, Objects: []protocol.ObjectChange{
			{Kind: "Deployment", Name: "api", Change: protocol.ChangeChanged, Diff: replicasDiff, Fields: []protocol.FieldChange{{Path: "/spec/replicas", By: "kubectl-edit"}}},
			{Kind: "Service", Name: "api", Change: protocol.ChangeMissing},
		}},
		{Cluster: "us", Namespace: "shop", Name: "api", Answer: protocol.AnswerSkipped, Error: "connection refused", Unreachable: true},
		{Cluster: "us", Namespace: "shop", Name: "db", Answer: protocol.AnswerInSync},
	}
	for _, out := range []string{listed(Drift, findings), commented(DriftMarkdown, "shop", findings)} {
		has(t, out, "from live to wanted", "eu:shop/api: drifted", "/spec/replicas, changed by kubectl-edit", "missing Service api",
			"us:shop/api: unreachable", "connection refused", "Drift: 1 out of reach, 1 drifted, 1 in sync")
	}
}

func TestAReleaseShowsItsStackLockAndHistory(t *testing.T) {
	show := func(f protocol.Finding) string { return written(func(w io.Writer) error { return Release(w, f) }) }
	same(t, show(protocol.Finding{Namespace: "shop", Name: "api", Stack: "shop", LockedBy: "r2", History: []protocol.RevisionInfo{
		{Revision: 1, Status: "deployed", Chart: "api-1.0.0", Description: "Install complete"}, {Revision: 2, Status: "pending-upgrade", Run: "r2"},
	}}), `
Release: shop/api
Stack:   shop
Lock:    held by run r2

REVISION  STATUS           CHART      RUN  DESCRIPTION
1         deployed         api-1.0.0       Install complete
2         pending-upgrade             r2
`)
	has(t, show(protocol.Finding{Namespace: "shop", Name: "api"}), "Lock:    free", "no revisions")
	same(t, show(protocol.Finding{Namespace: "shop", Name: "api", Error: "forbidden"}), "Release: shop/api\nError:\n    forbidden\n")
}

func TestASmallPlanIsWholeInAComment(t *testing.T) {
	page := commented(PlanMarkdown, "plan shop", shopPlan())
	has(t, page, "## `plan shop`", "### ⚠ 1 destructive deletion\n", "shop/db: unchanged", "### `shop/api`", "\n+     replicas: 3\n", "hook pre-upgrade", "--prune")
	if strings.Contains(page, "Left out") {
		t.Error(page)
	}
}

func TestAHugePlanKeepsWhatMattersAndCountsWhatWasCut(t *testing.T) {
	for releases, cut := range map[int]string{50: `: \d+ diffs\.`, 3000: `: \d+ releases, \d+ detail lines, \d+ diffs\.`} {
		var findings []protocol.Finding
		for i := range releases {
			object := protocol.ObjectChange{Kind: "ConfigMap", Name: "c", Change: protocol.ChangeCreate, Diff: strings.Repeat("+key: 日本語\n", 100)}
			findings = append(findings, protocol.Finding{Namespace: "n", Name: fmt.Sprint(i), Answer: protocol.AnswerInstall, Objects: []protocol.ObjectChange{object}})
		}
		page := commented(PlanMarkdown, "big", append(findings, shopPlan()...))
		has(t, page, fmt.Sprint(releases, " to install"), "shop/data (release shop/api)", "this will fail", "error: template")
		if len(page) > maxComment || !regexp.MustCompile(cut).MatchString(page) {
			t.Errorf("%d bytes, ending in %s", len(page), page[len(page)-200:])
		}
	}
}

// awkwardFindings marks each text with an @, which the report's own words never hold.
var awkwardFindings = rapid.Custom(func(t *rapid.T) (findings []protocol.Finding) {
	extra := rapid.SampledFrom([]string{"", "\n```\n", "\n   ```\n", "\n" + strings.Repeat("`", 300) + "\n", " www.example.com #1 ", strings.Repeat("\u0301", 400), strings.Repeat("##[\n", 300)})
	text := func() string { return awkward.Draw(t, "text") + extra.Draw(t, "extra") + "@someone" }
	for range rapid.IntRange(0, 3).Draw(t, "releases") {
		f := protocol.Finding{Cluster: text(), Namespace: text(), Name: text(), Reason: text(), Chart: text(), Hooks: []string{text()}, Warnings: []string{text()}}
		f.Answer = rapid.SampledFrom([]protocol.Answer{protocol.AnswerUpgrade, protocol.AnswerNothing, protocol.Answer(text())}).Draw(t, "action")
		f.Error = rapid.SampledFrom([]string{"", text()}).Draw(t, "error")
		object := protocol.ObjectChange{
			Kind: text(), Name: text(), Change: text(), Diff: text(), Destructive: rapid.Bool().Draw(t, "destructive"), Fields: []protocol.FieldChange{{Path: text(), By: text()}},
		}
		for range rapid.SampledFrom([]int{0, 1, 2, 40}).Draw(t, "objects") {
			f.Objects = append(f.Objects, object)
		}
		findings = append(findings, f)
	}
	return findings
})

func TestAnyCommentFitsAndKeepsUsersTextInCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		findings := awkwardFindings.Draw(t, "findings")
		page := commented(DriftMarkdown, awkward.Draw(t, "title")+"@someone", findings)
		if len(page) > maxComment {
			t.Fatalf("%d bytes", len(page))
		}
		for _, out := range []string{page, listed(Plan, findings)} {
			control := strings.ContainsFunc(out, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
			if control || runnerCommand.MatchString(out) || !utf8.ValidString(out) {
				t.Fatalf("unsafe for a log: %q", out)
			}
		}
		ast.WalkFunc(markdown.Parse([]byte(page), parser.NewWithExtensions(parser.FencedCode|parser.Autolink|parser.Tables)), func(n ast.Node, _ bool) ast.WalkStatus {
			switch n := n.(type) {
			case *ast.Document, *ast.Heading, *ast.Paragraph, *ast.Strong, *ast.Code, *ast.CodeBlock:
			case *ast.Text:
				if strings.ContainsAny(string(n.Literal), "@#`") {
					t.Fatalf("%q is outside code in\n%s", n.Literal, page)
				}
			default:
				t.Fatalf("a %T in\n%s", n, page)
			}
			return ast.GoToNext
		})
	})
}
