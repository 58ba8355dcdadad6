// Package expression is CEL as stack files use it, both where they are checked and where they are obeyed.
package expression

import (
	"fmt"
	"sync"

	"github.com/google/cel-go/cel"
)

// maxCost bounds one evaluation, as the apiserver bounds its own CEL rules.
const maxCost = 1_000_000

var fields = []string{"metadata", "spec", "status"}

var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{cel.Variable("self", cel.DynType), cel.OptionalTypes()}
	for _, name := range fields {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	return cel.NewEnv(options...)
})

// Condition is true or false of a Kubernetes object.
type Condition struct{ program cel.Program }

// Compile returns an error that names the column and the way out.
func Compile(text string) (*Condition, error) {
	program, err := compile(environment, text, "the variables are self, metadata, spec and status")
	if err != nil {
		return nil, err
	}
	return &Condition{program}, nil
}

func compile(environment func() (*cel.Env, error), text, variables string) (cel.Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(text)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("not valid CEL at column %d: %s; %s", first.Location.Column()+1, first.Message, variables)
	}
	if kind := ast.OutputType().Kind(); kind != cel.BoolKind && kind != cel.DynKind {
		return nil, fmt.Errorf("the expression gives a %s: compare it, so that it gives true or false", ast.OutputType())
	}
	return env.Program(ast, cel.CostLimit(maxCost))
}

// Holds is false where the condition cannot be evaluated, as on a status that is not there yet.
func (c *Condition) Holds(object map[string]any) bool {
	variables := map[string]any{"self": object}
	for _, name := range fields {
		if variables[name] = object[name]; variables[name] == nil {
			variables[name] = map[string]any{}
		}
	}
	value, _, err := c.program.Eval(variables)
	return err == nil && value.Value() == true
}
