package notify

import (
	"context"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// slackSection is the most characters that Slack takes in one section.
const slackSection = 3000

// slackMarkup are the characters with which Slack writes mentions and links.
var slackMarkup = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

type slackText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

type slackBlock struct {
	Type string    `json:"type"`
	Text slackText `json:"text"`
}

// toSlack posts to an incoming webhook. What users and pods have written goes as plain text.
func toSlack(ctx context.Context, to api.Endpoint, m protocol.Message) *Failure {
	var blocks []slackBlock
	add := func(kind, text string) {
		if text != "" {
			blocks = append(blocks, slackBlock{"section", slackText{kind, text}})
		}
	}
	add("plain_text", plain(headline(m)))
	add("plain_text", plain(details(m)...))
	var footer []string
	if m.Next != "" {
		footer = append(footer, "Next: "+oneLine(m.Next, 600))
	}
	if o := m.Run.Origin; m.Operation != "" {
		footer = append(footer, oneLine("Run "+m.Run.ID+protocol.Labelled(", by ", o.Actor)+protocol.Labelled(": ", o.Reason), 900))
	}
	add("plain_text", plain(footer...))
	if link := slackMarkup.Replace(strings.ReplaceAll(m.Link, "|", "%7C")); link != "" && len(link) < slackSection/2 {
		add("mrkdwn", "<"+link+"|Open the run>")
	}
	reply, failure := post(ctx, to.URL, encode(struct {
		Text     string       `json:"text"`
		Markdown bool         `json:"mrkdwn"`
		Unfurl   bool         `json:"unfurl_links"`
		Blocks   []slackBlock `json:"blocks"`
	}{Text: plain(append([]string{headline(m)}, details(m)...)...), Blocks: blocks}), nil)
	if failure != nil {
		return failure
	}
	return reply.failure()
}

// plain fits lines into one section. Escaping makes a text longer, and must not be cut in the middle.
func plain(lines ...string) string {
	text := strings.Join(lines, "\n")
	for limit := slackSection; ; limit = limit * 3 / 4 {
		if escaped := slackMarkup.Replace(protocol.Excerpt(text, limit)); len(escaped) <= slackSection {
			return escaped
		}
	}
}
