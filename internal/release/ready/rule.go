package ready

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/expression"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// compileRule turns a health rule into a judge.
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
		case hasFailed != nil && hasFailed.Holds(live.Object):
			return State{Failed: true, Detail: redact.Quote(rule.Failed) + " is true"}
		case isReady == nil:
			return Current(object, live)
		}
		return State{Done: isReady.Holds(live.Object), Detail: redact.Quote(rule.Ready) + " is not true"}
	}, nil
}

func compile(text string) (*expression.Condition, error) {
	if text == "" {
		return nil, nil
	}
	condition, err := expression.Compile(text)
	if err != nil {
		return nil, fault.Permanentf("health: %w", err)
	}
	return condition, nil
}
