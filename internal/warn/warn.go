// Package warn carries warnings from wherever they arise, a response of the
// apiserver included, to whoever reports on the work.
package warn

import (
	"context"

	"github.com/helmflow/helmflow/internal/redact"
)

type listenerKey struct{}

// To returns a context whose warnings go to listen, which must be safe for
// concurrent use and must mask what it is told.
func To(ctx context.Context, listen func(redact.Text)) context.Context {
	return context.WithValue(ctx, listenerKey{}, listen)
}

// Printf gives a warning. Without a listener it is dropped.
func Printf(ctx context.Context, format string, args ...any) {
	if listen, ok := ctx.Value(listenerKey{}).(func(redact.Text)); ok {
		listen(redact.Sprintf(format, args...))
	}
}
