package report

import (
	"fmt"
	"io"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/helmflow/helmflow/api"
)

const (
	// maxSummary leaves room under GitHub's 1 MiB for the closing note and for the job's other output.
	maxSummary = 900 << 10
	// maxBlock bounds one message, so that it cannot crowd out the others.
	maxBlock       = 16 << 10
	markdownRows   = 1000
	maxAnnotations = 10 // GitHub shows no more for a step.
)

// GitHubSummary writes the run as Markdown for a job summary, within GitHub's
// limit of 1 MiB. The link to the run is left out unless it is an HTTP address.
func GitHubSummary(w io.Writer, run api.RunStatus, link string) error {
	now := time.Now()
	var page markdownPage
	page.add("## " + markdownText(title(&run)) + "\n\n**" + markdownText(outcome(&run, now)) + "**\n\n")
	page.add(codeBlock(fullText(run.Message)))
	if source := joinSet(" · ", markdownLink("Open the run", link), markdownText(provenance(&run))); source != "" {
		page.add(source + "\n\n")
	}
	for _, p := range problems(&run) {
		// The tables keep a part of the room.
		if p.phase != api.PhaseBlocked {
			page.addWithin(maxSummary*2/3, "### "+markdownText(p.heading())+"\n\n"+codeBlock(p.message))
		}
	}
	for _, block := range remarkBlocks(&run) {
		page.addWithin(maxSummary*2/3, "### "+markdownText(block.heading)+"\n\n"+codeBlock(block.text))
	}
	page.addTable(orderTable(run.Orders))
	page.addTable(clusterTable(&run, new(told(problems(&run)))))
	shown, rest := mostUrgent(run.Releases, markdownRows)
	page.addTable(releaseTable(&run, shown, now))
	if len(rest) > 0 {
		page.add("… and " + markdownText(tally(rest)) + ".\n\n")
	}
	if page.cut {
		page.WriteString("\nSome of this run did not fit. Its status as JSON has all of it.\n")
	}
	return writeLog(w, page.String())
}

// markdownPage takes whole pieces while they fit.
type markdownPage struct {
	strings.Builder
	cut bool
}

func (p *markdownPage) add(piece string) { p.addWithin(maxSummary, piece) }

func (p *markdownPage) addWithin(limit int, piece string) {
	if piece = defuse(piece); p.Len()+len(piece) > limit {
		p.cut = true
		return
	}
	p.WriteString(piece)
}

func (p *markdownPage) addTable(t table) {
	if len(t) < 2 {
		return
	}
	for i, row := range t.compact() {
		line := "|"
		for _, cell := range row {
			line += " " + markdownText(cell) + " |"
		}
		if i == 0 {
			line += "\n|" + strings.Repeat("---|", len(row))
		}
		p.add(line + "\n")
	}
	p.add("\n")
}

// markdownText writes as an entity each character that means something inside a
// line. Unlike backslashes, entities work alike in every place and dialect.
func markdownText(line string) string { return escapeRunes(line, "&#%d;", " -,./()") }

// escapeRunes formats the ASCII punctuation that is not listed as harmless.
func escapeRunes(line, format, harmless string) string {
	var out strings.Builder
	for _, r := range line {
		if r > unicode.MaxASCII || unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(harmless, r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, format, r)
		}
	}
	return out.String()
}

func markdownLink(label, link string) string {
	address, err := url.Parse(link)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" {
		return ""
	}
	address.User = nil
	return "[" + label + "](<" + escapeRunes(oneLine(address.String(), maxBlock), "&#%d;", "-./:%?=") + ">)"
}

// maxFence is the longest fence that GitHub's parser tells from a longer one.
const maxFence = 255

// codeBlock fences text with more backticks than it has in a row, or indents it if that takes too many.
func codeBlock(text string) string {
	if text == "" {
		return ""
	}
	text = shorten(text, maxBlock)
	longest, run := 2, 0
	for _, r := range text {
		if run++; r != '`' {
			run = 0
		}
		longest = max(longest, run)
	}
	if longest >= maxFence {
		return "    " + strings.ReplaceAll(text, "\n", "\n    ") + "\n\n"
	}
	fence := strings.Repeat("`", longest+1)
	return fence + "text\n" + text + "\n" + fence + "\n\n"
}

// shorten keeps both ends: a message starts with its subject, and a log ends with the error.
func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size/2]+"\n…\n"+text[len(text)-size/2:], "")
}

var (
	annotationData     = strings.NewReplacer("%", "%25", "\n", "%0A")
	annotationProperty = strings.NewReplacer("%", "%25", ":", "%3A", ",", "%2C")
)

// GitHubAnnotations writes a workflow command for each distinct cause of failure, and then for warnings.
func GitHubAnnotations(w io.Writer, run api.RunStatus) error {
	var lines []string
	annotate := func(level, heading, message string) {
		// Many views of an annotation leave its title out.
		message = shorten(joinSet("\n", heading, message), maxBlock/4)
		lines = append(lines, fmt.Sprintf("::%s title=%s::%s\n", level, annotationProperty.Replace(defuse(title(&run))), annotationData.Replace(defuse(message))))
	}
	if failedAlone(&run) {
		annotate(levelOf(run.Phase), phaseName(run.Phase), fullText(run.Message))
	}
	for _, p := range problems(&run) {
		if p.phase.Final() && p.phase != api.PhaseBlocked && len(lines) < maxAnnotations {
			annotate(levelOf(p.phase), p.heading(), p.message)
		}
	}
	for _, block := range remarkBlocks(&run) {
		if block.warns && len(lines) < maxAnnotations {
			annotate("warning", block.heading, block.text)
		}
	}
	_, err := io.WriteString(w, strings.Join(lines, ""))
	return err
}

func levelOf(phase api.Phase) string {
	if phase == api.PhaseCancelled || phase == api.PhaseSuperseded {
		return "warning"
	}
	return "error"
}
