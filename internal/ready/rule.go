package ready

import (
	"sync"

	"github.com/google/cel-go/cel"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

// maxCost bounds one evaluation, as the apiserver bounds its own CEL rules.
const maxCost = 1_000_000

var ruleFields = []string{"metadata", "spec", "status"}

var ruleEnv = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{cel.Variable("self", cel.DynType), cel.OptionalTypes()}
	for _, name := range ruleFields {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	return cel.NewEnv(options...)
})

// compileRule turns a health rule into a judge. An expression that cannot be
// evaluated, as on a status that is not there yet, is false.
func compileRule(rule api.Health, object kube.Object) (func(*unstructured.Unstructured) State, error) {
	isReady, err := compile(rule.Ready)
	if err != nil {
		return nil, err
	}
	hasFailed, err := compile(rule.Failed)
	if err != nil {
		return nil, err
	}
	return func(live *unstructured.Unstructured) State {
		switch {
		case !seen(object, live):
			return unobserved
		case hasFailed != nil && holds(hasFailed, live):
			return State{Failed: true, Detail: rule.Failed + " is true"}
		case isReady == nil:
			return Current(object, live)
		}
		return State{Done: holds(isReady, live), Detail: rule.Ready + " is not true"}
	}, nil
}

func compile(expression string) (cel.Program, error) {
	if expression == "" {
		return nil, nil
	}
	env, err := ruleEnv()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(expression)
	if issues.Err() != nil {
		return nil, fault.Permanentf("health: %w", issues.Err())
	}
	return env.Program(ast, cel.CostLimit(maxCost))
}

func holds(program cel.Program, live *unstructured.Unstructured) bool {
	variables := map[string]any{"self": live.Object}
	for _, name := range ruleFields {
		if variables[name] = live.Object[name]; variables[name] == nil {
			variables[name] = map[string]any{}
		}
	}
	value, _, err := program.Eval(variables)
	return err == nil && value.Value() == true
}
