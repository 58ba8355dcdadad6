package expression

import (
	"errors"
	"sync"

	"github.com/google/cel-go/cel"
)

// Both take numbers of any type, so that "result < 1" needs no "1.0".
var (
	overResult = sync.OnceValues(func() (*cel.Env, error) {
		return cel.NewEnv(cel.Variable("result", cel.DynType), cel.CrossTypeNumericComparisons(true))
	})
	overResponse = sync.OnceValues(func() (*cel.Env, error) {
		return cel.NewEnv(cel.Variable("status", cel.IntType), cel.Variable("body", cel.StringType), cel.Variable("json", cel.DynType),
			cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true))
	})
)

// Pass is what a check's sample must meet.
type Pass struct{ program cel.Program }

// OverResult compiles that of a Prometheus check.
func OverResult(text string) (Pass, error) {
	program, err := compile(overResult, text, "the variable is result")
	return Pass{program}, err
}

// OverResponse compiles that of an HTTP check.
func OverResponse(text string) (Pass, error) {
	program, err := compile(overResponse, text, "the variables are status, body and json")
	return Pass{program}, err
}

// Holds returns an error where the expression says neither yes nor no. That may quote the variables.
func (p Pass) Holds(variables map[string]any) (bool, error) {
	value, _, err := p.program.Eval(variables)
	if err != nil {
		return false, err
	}
	holds, isBoolean := value.Value().(bool)
	if !isBoolean {
		return false, errors.New("it gives neither true nor false")
	}
	return holds, nil
}
