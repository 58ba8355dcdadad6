package warn

import (
	"context"
	"time"
)

// slow is how long another program may take before the user is told of it.
const slow = 5 * time.Second

type delayKey struct{}

// OfDelays returns a context whose delays are named to listen.
func OfDelays(ctx context.Context, listen func(text string)) context.Context {
	return context.WithValue(ctx, delayKey{}, listen)
}

// IfSlow names what is waited for, unless done is called soon. It ends nothing: a person may be logging in.
func IfSlow(ctx context.Context, what string) (done func() bool) {
	return time.AfterFunc(slow, func() {
		if listen, ok := ctx.Value(delayKey{}).(func(string)); ok {
			listen("Waiting for " + what + ", which may want a login")
		}
	}).Stop
}
