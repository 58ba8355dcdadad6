package kube

import (
	"context"

	"github.com/helmflow/helmflow/internal/warn"
)

type subjectKey struct{}

// About returns a context that passes the apiserver's warnings on as warnings about the object.
func About(ctx context.Context, o Object) context.Context {
	return context.WithValue(ctx, subjectKey{}, o.String())
}

// warnings never logs, as a warning can quote a value.
type warnings struct{}

func (warnings) HandleWarningHeaderWithContext(ctx context.Context, code int, _, text string) {
	const persistentWarning = 299 // The only code that the apiserver uses; others come from caches on the way.
	if subject, ok := ctx.Value(subjectKey{}).(string); ok && code == persistentWarning && text != "" {
		warn.Printf(ctx, "%s: %s", subject, text)
	}
}
