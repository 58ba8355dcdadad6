package redact

import (
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"strconv"
)

// reading is what a text may stand for. Programs escape a value in too many ways to list its forms, and all of them
// are undone in a few.
type reading struct {
	text string
	// origin gives the place in the text that was read, for a place in this one.
	origin func(int) int
	// torn says that it may begin or end in the middle of a value, and wrapped that this is only a guess.
	torn, wrapped bool
}

var escapings = []struct {
	sequence *regexp.Regexp
	undo     func(string) (string, error)
}{
	{regexp.MustCompile(`%[[:xdigit:]]{2}`), url.PathUnescape},
	{regexp.MustCompile(`%[[:xdigit:]]{2}|\+`), url.QueryUnescape},
	{regexp.MustCompile(`\\(?:u[dD][89abAB]..\\u....|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|x[[:xdigit:]]{2}|[0-7]{3}|.)`), unslash},
	{regexp.MustCompile(`'"'"'|'\\''|''`), func(string) (string, error) { return "'", nil }},
	{regexp.MustCompile(`&#?\w+;`), func(entity string) (string, error) { return html.UnescapeString(entity), nil }},
}

func unslash(sequence string) (text string, err error) {
	if json.Unmarshal([]byte(`"`+sequence+`"`), &text) == nil {
		return text, nil
	}
	if text, err = strconv.Unquote(`"` + sequence + `"`); err != nil {
		return sequence[1:], nil //nolint:nilerr // A shell or a pattern has escaped a character that stands for itself.
	}
	return text, nil
}

// base64Lines are the full lines and the last one of base64 that has been wrapped.
var base64Lines = regexp.MustCompile(`(?m)[A-Za-z0-9+/]{60,}$|^[ \t]*[A-Za-z0-9+/]{8,}={0,2}$`)

var indentation = regexp.MustCompile(`^[ \t]*`)

// Piece is the least that a container runtime stores of a long line in one piece. Other output may come between two.
const Piece = 8 << 10

func readingsOf(text string, torn bool) []reading {
	all := []reading{{text: text, origin: func(i int) int { return i }, torn: torn}}
	for _, escaping := range escapings {
		var plain []byte
		var origins []int
		done := 0
		keep := func(until int) {
			for ; done < until; done++ {
				plain, origins = append(plain, text[done]), append(origins, done)
			}
		}
		for _, at := range escaping.sequence.FindAllStringIndex(text, -1) {
			keep(at[0])
			undone, _ := escaping.undo(text[at[0]:at[1]]) // The pattern has checked it.
			for _, c := range []byte(undone) {
				plain, origins = append(plain, c), append(origins, at[0])
			}
			done = at[1]
		}
		if done > 0 {
			keep(len(text))
			origins = append(origins, len(text))
			all = append(all, reading{text: string(plain), origin: func(i int) int { return origins[i] }, torn: torn})
		}
	}
	for from := 0; torn && len(text) > Piece && from < len(text); from += Piece {
		start := from
		all = append(all, reading{text: text[start:min(start+Piece, len(text))], origin: func(i int) int { return start + i }, torn: true})
	}
	for _, at := range base64Lines.FindAllStringIndex(text, -1) {
		from := at[0] + len(indentation.FindString(text[at[0]:]))
		all = append(all, reading{text[from:at[1]], func(i int) int { return from + i }, true, true})
	}
	return all
}
