package redact

import (
	"fmt"
	"reflect"
	"strings"
)

// Text is helmflow's own words, with what they quote from elsewhere set apart. Only that is ever masked.
// A constant is a Text as it stands. Anything else gets in through Quote, Own or Sprintf.
type Text string

// The marks are among Unicode's noncharacters, which are set aside for a program's own use.
const opens, closes, tear = "\ufdd0", "\ufdd1", "\ufdd2"

var unmark = strings.NewReplacer(opens, "", closes, "", tear, "")

// Quote returns text from elsewhere.
func Quote(text string) Text {
	if text == "" {
		return ""
	}
	return Text(opens + unmark.Replace(text) + closes)
}

// Own returns words that helmflow has put together from constants and names, or has masked before.
func Own(text string) Text { return Text(unmark.Replace(text)) }

// QuoteTorn is Quote for what somebody else may have cut, so that it begins or ends in the middle of a value.
func QuoteTorn(text string) Text { return Text(opens + tear + unmark.Replace(text) + closes) }

// String returns it unmasked.
func (t Text) String() string { return unmark.Replace(string(t)) }

// Sprintf quotes each argument, but for a Text, the own words of an error, and an enumeration's value.
// The format must be a constant.
func Sprintf(format string, args ...any) Text {
	if false {
		_ = fmt.Sprintf(format, args...) // This has go vet check the callers.
	}
	return compose(format, args)
}

func compose(format string, args []any) Text {
	parts := make([]any, len(args))
	for i, arg := range args {
		parts[i] = part{arg}
	}
	return Text(fmt.Sprintf(strings.ReplaceAll(format, "%w", "%v"), parts...))
}

type part struct{ arg any }

func (p part) Format(out fmt.State, verb rune) {
	plain := fmt.Sprintf(fmt.FormatString(out, verb), p.arg)
	text := Quote(plain)
	switch arg := p.arg.(type) {
	case Text:
		text = arg
	case error:
		text = Of(arg)
	default:
		if t := reflect.TypeOf(arg); t != nil && t.PkgPath() != "" && (t.Kind() == reflect.String || t.Kind() == reflect.Int64) {
			text = Text(plain)
		}
	}
	if text.String() != plain {
		text = Quote(plain) // The verb has changed it.
	}
	_, _ = fmt.Fprint(out, string(text)) // It goes to a buffer.
}

// Errorf is fmt.Errorf for an error that knows its own words.
func Errorf(format string, args ...any) error {
	return worded{fmt.Errorf(format, args...), compose(format, args)}
}

type worded struct {
	error
	text Text
}

func (w worded) Unwrap() error { return w.error }

// Of returns an error's message. All of it is quoted, but for the own words of the errors in it that Errorf has made.
func Of(err error) (text Text) {
	var inner []error
	switch err := err.(type) { //nolint:errorlint // It walks the chain itself.
	case worded:
		return err.text
	case interface{ Unwrap() error }:
		inner = []error{err.Unwrap()}
	case interface{ Unwrap() []error }:
		inner = err.Unwrap()
	}
	rest := err.Error()
	for _, one := range inner {
		if one == nil {
			continue
		}
		if before, after, found := strings.Cut(rest, one.Error()); found {
			text, rest = text+Quote(before)+Of(one), after
		}
	}
	return Text(strings.ReplaceAll(string(text+Quote(rest)), closes+opens, ""))
}

// Join puts a separator between those of some texts that are not empty.
func Join(separator Text, texts ...Text) (joined Text) {
	for _, text := range texts {
		if joined != "" && text != "" {
			joined += separator
		}
		joined += text
	}
	return joined
}
