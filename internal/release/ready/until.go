// Package ready waits for live objects to reach a state, and says what keeps
// them from it.
package ready

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/warn"
)

// Sentinels that the errors of Until wrap.
var (
	ErrTimeout = redact.Errorf("timed out")
	ErrFailed  = redact.Errorf("failed")
)

// State is where one live object stands.
type State struct {
	Done, Failed bool
	// Detail says briefly what is missing or wrong.
	Detail redact.Text
	// Warning is what the user is told if the wait ends well.
	Warning redact.Text
	Excuse  Excuse
	// Untried says that all of its pods are older than its template, and stay so. The warning says why.
	Untried bool
}

// Judge gives the state of object i of those awaited; live is nil if it does not exist.
type Judge func(i int, live *unstructured.Unstructured) State

// Wait says how long to wait, and whom to tell.
type Wait struct {
	// Deadline is asked anew each time, as an outage puts it off. Nil means none.
	Deadline func() time.Time
	// Report is told what is being waited for. Slow is told the same of a request that may yet fail.
	Report, Slow func(message string)
	// Check is called now and then, and ends the wait with its error.
	Check func(context.Context) error
	// Pods explains what is waited for, and Mask makes that fit to report. Work that nobody follows has neither.
	Pods *pods.Reader
	Mask func(redact.Text) string
}

// Silent is the wait of work that nobody follows.
var Silent = Wait{Report: func(string) {}, Slow: func(string) {}}

// Left returns the time until the deadline, at most limit.
func (w Wait) Left(limit time.Duration) time.Duration {
	if w.Deadline == nil {
		return limit
	}
	return min(limit, time.Until(w.Deadline()))
}

// Within returns the same wait with a deadline that starts now.
func (w Wait) Within(timeout api.Duration) Wait {
	deadline := time.Now().Add(time.Duration(timeout))
	w.Deadline = func() time.Time { return deadline }
	return w
}

const (
	firstLook   = 1500 * time.Millisecond
	slowestLook = 5 * time.Second
	// blindLook is the pace without a watch.
	blindLook = 500 * time.Millisecond
	// explained bounds the objects that one message explains.
	explained = 3
)

// Until waits until judge finds every object done. It times out only on a
// fresh read past the deadline, so never during an outage.
func Until(ctx context.Context, cluster *kube.Cluster, objects []kube.Object, judge Judge, wait Wait) error {
	view := cluster.View(objects)
	defer view.Close()
	ctx, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()
	w := &waiter{cluster: cluster, objects: objects, judge: judge, view: view, pods: wait.Pods, followed: map[types.UID]bool{}}
	for pause, first := firstLook, true; ; pause, first = min(pause*3/2, slowestLook), false {
		late := wait.Left(time.Second) <= 0
		if err := view.Read(ctx); err != nil {
			return err
		}
		if done, err := w.over(ctx); done {
			return err
		}
		if !first || late {
			if excused, err := w.excused(ctx, late); excused || err != nil {
				return err
			}
		}
		if late {
			return fault.Failf(api.ReasonNotReady, "%w waiting for %s", ErrTimeout, w.explain(ctx, true))
		}
		if !first {
			if wait.Check != nil {
				if err := wait.Check(ctx); err != nil {
					return err
				}
			}
			if wait.Mask != nil {
				wait.Report(wait.Mask("waiting for " + w.explain(ctx, false)))
			}
		}
		// Where many wait, the cluster is busy, and asking why only slows it.
		pause = min(pause+time.Duration(cluster.Waiters())*100*time.Millisecond, slowestLook)
		if done, err := w.follow(ctx, wait.Left(w.untilExcuse(pause))); done {
			return err
		}
	}
}

// Soon reports whether judge finds all that a view follows done before ctx ends. Whatever else it sees is for Until to explain.
func Soon(ctx context.Context, view *kube.View, judge Judge) bool {
	if view.Read(ctx) != nil {
		return false
	}
	for {
		var warnings []redact.Text
		done := true
		for i, live := range view.Live() {
			state := judge(i, live)
			if done = done && state.Done; state.Failed {
				return false
			} else if state.Warning != "" {
				warnings = append(warnings, redact.Sprintf("%s: %s", view.Object(i), state.Warning))
			}
		}
		if done {
			for _, warning := range warnings {
				warn.Printf(ctx, "%s", warning)
			}
			return true
		}
		if !view.Watching() {
			return false
		}
		select {
		case <-ctx.Done():
			return false
		case <-view.Changed:
		}
	}
}

type waiter struct {
	cluster *kube.Cluster
	objects []kube.Object
	judge   Judge
	view    *kube.View
	pods    *pods.Reader
	// followed has the Jobs and Pods whose logs are being read.
	followed map[types.UID]bool
	// excusable is since when all that is not done has had an excuse.
	excusable time.Time
}

// follow judges each change until the pause is over.
func (w *waiter) follow(ctx context.Context, pause time.Duration) (done bool, err error) {
	over := time.After(pause)
	for watching := true; ; {
		if watching && !w.view.Watching() {
			watching, over = false, time.After(min(pause, blindLook))
		}
		select {
		case <-ctx.Done():
			return true, ctx.Err()
		case <-over:
			return false, nil
		case <-w.view.Changed:
			if done, err := w.over(ctx); done {
				return true, err
			}
		}
	}
}

func (w *waiter) over(ctx context.Context) (done bool, err error) {
	done = true
	excusable, lives := true, w.view.Live()
	for i, live := range lives {
		state := w.judge(i, live)
		if state.Failed {
			return true, fault.Failf(api.ReasonNotReady, "%s %w: %s", w.objects[i], ErrFailed, Explain(ctx, w.pods, state, live, true))
		}
		if oneShot := w.objects[i].Is(kube.JobKind) || w.objects[i].Is(kube.PodKind); oneShot && !state.Done {
			w.followPods(ctx, live)
		}
		done, excusable = done && state.Done, excusable && (state.Done || state.Excuse != NoExcuse)
	}
	if !excusable {
		w.excusable = time.Time{}
	} else if w.excusable.IsZero() {
		w.excusable = time.Now()
	}
	if done {
		w.warn(ctx, lives)
	}
	return done, nil
}

// untilExcuse shortens a pause so that it ends when the excuses may be heard.
func (w *waiter) untilExcuse(pause time.Duration) time.Duration {
	if left := time.Until(w.excusable.Add(excuseAfter)); left > 0 {
		return min(pause, left)
	}
	return pause
}

// excused reports whether each object that is not done has an excuse that holds.
func (w *waiter) excused(ctx context.Context, late bool) (bool, error) {
	if w.excusable.IsZero() || !late && time.Since(w.excusable) < excuseAfter {
		return false, nil
	}
	lives := w.view.Live()
	for i, live := range lives {
		if state := w.judge(i, live); !state.Done {
			if holds, err := state.Excuse.Holds(ctx, w.cluster, live); !holds {
				return false, err
			}
		}
	}
	w.warn(ctx, lives)
	return true, nil
}

// warn tells what falls short in a wait that ends well.
func (w *waiter) warn(ctx context.Context, lives []*unstructured.Unstructured) {
	for i, live := range lives {
		switch state := w.judge(i, live); {
		case !state.Done && (state.Excuse == Bearable || state.Excuse == NoRoom):
			warn.Printf(ctx, "%s was not waited for any longer: %s", w.objects[i], Explain(ctx, w.pods, state, live, false))
		case state.Warning != "":
			warn.Printf(ctx, "%s: %s", w.objects[i], state.Warning)
		}
	}
}

func (w *waiter) followPods(ctx context.Context, live *unstructured.Unstructured) {
	if live != nil && w.pods != nil && !w.followed[live.GetUID()] {
		w.followed[live.GetUID()] = true
		go w.pods.Follow(ctx, live)
	}
}

func (w *waiter) explain(ctx context.Context, final bool) redact.Text {
	var lines []redact.Text
	open := 0
	for i, live := range w.view.Live() {
		state := w.judge(i, live)
		if state.Done {
			continue
		}
		if open++; open <= explained {
			lines = append(lines, redact.Sprintf("%s: %s", w.objects[i], Explain(ctx, w.pods, state, live, final)))
		}
	}
	if open > explained {
		lines = append(lines, redact.Sprintf("and %d more", open-explained))
	}
	return redact.Join("\n", lines...)
}

// Explain returns an object's state with the cause behind it. reader may be nil, and final adds the end of a log.
func Explain(ctx context.Context, reader *pods.Reader, state State, live *unstructured.Unstructured, final bool) redact.Text {
	if live == nil || reader == nil {
		return state.Detail
	}
	if refused := conditionOf(live, "ReplicaFailure"); refused.is("True") {
		return joined(state.Detail, refused.cause())
	}
	return joined(state.Detail, reader.Explain(ctx, live, final))
}

func joined(detail, cause redact.Text) redact.Text { return redact.Join("; ", detail, cause) }
