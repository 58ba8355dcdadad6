package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// The limits of a Budget.
const (
	MaxForeignEntries = 1_000_000
	MaxForeignBytes   = 32 << 20
)

// Budget bounds what other parsers, such as Helm's, will make of some texts together. They copy what an alias
// names, so a kilobyte can become gigabytes.
type Budget struct{ entries, bytes int }

var (
	// Only a text with both may have an alias. Most are spared a parse.
	anchor, alias = regexp.MustCompile(`&[\w-]`), regexp.MustCompile(`\*[\w-]`)
	documentStart = []byte("\n---")
)

// Spend counts a text. One that does not parse is left to its own parser to refuse.
func (b *Budget) Spend(text []byte) error {
	line := 1
	for document := range bytes.SplitSeq(text, documentStart) {
		if err := b.spend(document); err != nil {
			err.Line += line - 1
			return err
		}
		line += bytes.Count(document, []byte("\n")) + 1
	}
	return nil
}

func (b *Budget) spend(document []byte) *Error {
	cost := extent{nodes: marks(document), bytes: len(document)}
	// The patterns miss the anchors of UTF-16, which the parsers read too.
	mayAlias := anchor.Match(document) && alias.Match(document) || bytes.IndexByte(document, 0) >= 0
	if mayAlias && b.entries+cost.nodes <= MaxForeignEntries {
		root, err := First(document)
		if over, ok := errors.AsType[*Error](err); ok && over.OverLimit {
			return overBudget(over.Line)
		}
		if root != nil && err == nil {
			cost, _ = meter{anchors: map[*yaml.Node]*extent{}}.measure(root, 0) // First has measured it.
			cost.nodes /= 2                                                     // An entry is a key and a value.
		}
	}
	if b.entries, b.bytes = b.entries+cost.nodes, b.bytes+cost.bytes; b.entries > MaxForeignEntries || b.bytes > MaxForeignBytes {
		return overBudget(1)
	}
	return nil
}

func overBudget(line int) *Error {
	return &Error{Line: max(line, 1), OverLimit: true, Message: fmt.Sprintf(
		"with its aliases expanded, the YAML passes the limit of %d entries, %d MiB or %d levels: use fewer aliases, or split the chart",
		MaxForeignEntries, MaxForeignBytes>>20, MaxDepth)}
}
