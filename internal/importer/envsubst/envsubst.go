// Package envsubst replaces ${NAME} and its variants as Flux's postBuild does,
// which is not always as a shell would. Its errors never quote the text.
package envsubst

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// The limits of one Expand.
const (
	MaxDepth = 32
	MaxSize  = 16 << 20
)

// ErrSyntax is the error for a text that Flux refuses too.
var ErrSyntax = errors.New("a ${ starts no substitution that Flux knows: correct it, or write $${ for the text itself")

// Reference is one ${...}, with the references in its arguments replaced.
type Reference struct {
	Name     string
	operator string
	args     []string
}

// Expand replaces each reference by what resolve returns for it, and $$ by $.
func Expand(text string, resolve func(Reference) string) (string, error) {
	p := parser{rest: text, resolve: resolve}
	var out strings.Builder
	for p.rest != "" && p.err == nil {
		if p.take("${") {
			out.WriteString(p.reference())
		} else {
			out.WriteString(p.literal("", "$$"))
		}
		p.checkSize(out.Len())
	}
	return out.String(), p.err
}

type parser struct {
	rest    string
	resolve func(Reference) string
	depth   int
	err     error
}

func (p *parser) fail(err error) {
	if p.rest = ""; p.err == nil {
		p.err = err
	}
}

func (p *parser) checkSize(size int) {
	if size > MaxSize {
		p.fail(fmt.Errorf("with its variables it is larger than the limit of %d MiB: split it", MaxSize>>20))
	}
}

func (p *parser) take(prefix string) (found bool) {
	p.rest, found = strings.CutPrefix(p.rest, prefix)
	return found
}

// takeAny takes the first of the prefixes that is there, and returns it.
func (p *parser) takeAny(prefixes ...string) string {
	for _, prefix := range prefixes {
		if p.take(prefix) {
			return prefix
		}
	}
	return ""
}

func (p *parser) expect(prefix string) {
	if !p.take(prefix) {
		p.fail(ErrSyntax)
	}
}

// literal reads up to a reference or one of the bytes in stop. Each of escapes stands for its second byte.
func (p *parser) literal(stop string, escapes ...string) string {
	var out strings.Builder
	for p.rest != "" && !strings.HasPrefix(p.rest, "${") && strings.IndexByte(stop, p.rest[0]) < 0 {
		if escape := p.takeAny(escapes...); escape != "" {
			out.WriteByte(escape[1])
		} else {
			out.WriteByte(p.rest[0])
			p.rest = p.rest[1:]
		}
	}
	return out.String()
}

// argument is either a reference or a text. Only a default may mix the two.
func (p *parser) argument(stop string, escapes ...string) string {
	if p.take("${") {
		return p.reference()
	}
	text := p.literal(stop, escapes...)
	if text == "" {
		p.fail(ErrSyntax)
	}
	return text
}

func (p *parser) name() string {
	rest := strings.TrimLeftFunc(p.rest, func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) })
	name := strings.TrimSuffix(p.rest, rest)
	if p.rest = rest; name == "" {
		p.fail(ErrSyntax)
	}
	return name
}

// reference reads and resolves what follows a "${".
func (p *parser) reference() string {
	if p.depth++; p.depth > MaxDepth {
		p.fail(fmt.Errorf("its substitutions are nested deeper than the limit of %d: simplify them", MaxDepth))
		return ""
	}
	defer func() { p.depth-- }()
	var r Reference
	if p.take("#") {
		r.operator, r.Name = length, p.name()
	} else {
		r.Name = p.name()
		r.operator = p.takeAny(":=", ":-", ":?", ":+", "=", ":", ",,", "^^", ",^", "^,", ",", "^", "//", "/#", "/%", "/", "##", "#", "%%", "%")
		r.args = p.arguments(r.operator)
	}
	if p.expect("}"); p.err != nil {
		return ""
	}
	return p.resolve(r)
}

func (p *parser) arguments(operator string) []string {
	switch operator {
	case ":=", ":-", ":?", ":+", "=":
		var fallback strings.Builder
		for p.err == nil && !strings.HasPrefix(p.rest, "}") {
			fallback.WriteString(p.argument("}"))
			p.checkSize(fallback.Len())
		}
		return []string{fallback.String()}
	case ":":
		args := []string{p.argument(":}")}
		if p.takeRun(":") {
			args = append(args, p.argument("}"))
		}
		return args
	case "#", "##", "%", "%%":
		return []string{p.argument("}")}
	case "/", "//", "/#", "/%":
		escapes := []string{"$$", `\/`, `\\`}
		args := []string{p.argument("/", escapes...)}
		if !p.takeRun("/") {
			p.fail(ErrSyntax)
		} else if !strings.HasPrefix(p.rest, "}") {
			args = append(args, p.argument("}", escapes...))
		}
		return args
	}
	return nil
}

// takeRun takes a separator, which Flux lets repeat.
func (p *parser) takeRun(separator string) bool {
	found := strings.HasPrefix(p.rest, separator)
	p.rest = strings.TrimLeft(p.rest, separator)
	return found
}
