package apply

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/warn"
)

// Way is what it takes to change an object that the apiserver does not let change as it is.
type Way struct {
	// Recreates says that it is deleted and made anew, and Stops that its pods are too.
	Recreates, Stops bool
	// Note says what becomes of its pods, its address or its objects. Never is set instead if it holds data.
	Note, Never redact.Text
}

// Recreator replaces objects in the way that does least harm to each kind.
type Recreator interface {
	Way(ctx context.Context, o kube.Object, live *unstructured.Unstructured) (Way, error)
	// Clear deletes the live object, and returns a transient error unless that is soon gone.
	Clear(ctx context.Context, o kube.Object, live *unstructured.Unstructured) error
	// Rehome prepares what an earlier workload of its name has left running for a new one, and counts those replicas.
	Rehome(ctx context.Context, o kube.Object) (replicas int64, _ error)
}

// immutableError is the refusal of a change that no other object of the revision can make possible.
type immutableError struct {
	error
	// byWebhook says that one can all the same: that which configures the webhook.
	byWebhook bool
}

func (e immutableError) Unwrap() error { return e.error }

func (c *Change) tell(o kube.Object, way Way) {
	if c.Foreseen != nil {
		c.Foreseen(o, way)
	}
}

func (c *Change) recreate(ctx context.Context, o kube.Object, live *unstructured.Unstructured, fields redact.Text) (*unstructured.Unstructured, error) {
	way, err := c.Recreator.Way(ctx, o, live)
	if err != nil {
		return nil, err
	}
	byWebhook, cause := strings.Contains(fields.String(), "admission webhook"), fields+": field is immutable"
	if byWebhook {
		cause = fields
	}
	refuse := func(wayOut redact.Text) (*unstructured.Unstructured, error) {
		return nil, immutableError{fault.Failf(api.ReasonRefused, "%s cannot be changed in place (%s); %s", o, cause, wayOut), byWebhook}
	}
	remakes := c.mayRemake(o, live)
	switch {
	case remakes:
		way = Way{Note: "it gets its earlier values back, and keeps those that others have set"}
	case way.Never != "":
		return refuse("it is never recreated, as " + way.Never + ": put the field back, or give the object another name")
	case !c.Recreates:
		return refuse(redact.Join(": ", "to replace it, set onImmutableChange: recreate, or pass --recreate once", way.Note))
	}
	// A dry run validates and admits the new object before it finds the old one in its way.
	_, err = Writer{Cluster: c.Cluster, DryRun: true}.Create(ctx, o)
	if takenByOld := Refused(err) && usedUpBy(live, err); err != nil && !exists(err) && !takenByOld {
		return nil, immutableError{redact.Errorf("%s is left as it is, as its replacement would be refused: %w", o, err), byWebhook}
	}
	if way.Recreates = true; c.DryRun {
		way.Note = redact.Join("; ", cause, way.Note)
		c.tell(o, way)
		if !merge.BuiltIn(o.Unstructured) {
			return o.Unstructured, nil // Nothing that others have set stays.
		}
		return c.wanted(ctx, o, false)(live)
	}
	warn.Printf(ctx, "%s is recreated (%s)", o, redact.Join("; ", cause, way.Note))
	if remakes {
		return c.remake(ctx, o, live)
	}
	if err := c.Recreator.Clear(ctx, o, live); err != nil {
		return nil, err
	}
	return c.create(ctx, o, live)
}

// usedUp matches a refusal for want of something that another object holds.
var usedUp = regexp.MustCompile(`already allocated|exceeded quota`)

var takenPort = regexp.MustCompile(`nodePort: Invalid value: (\d+): provided port is already allocated`)

// usedUpBy reports whether a refusal may be for want of something that a live object holds.
func usedUpBy(live *unstructured.Unstructured, err error) bool {
	taken := takenPort.FindStringSubmatch(err.Error())
	if taken == nil {
		return usedUp.MatchString(err.Error())
	}
	ports, _ := kube.Child(live.Object, "spec", "ports").([]any)
	return slices.ContainsFunc(ports, func(port any) bool { return fmt.Sprint(kube.Child(port, "nodePort")) == taken[1] })
}

// create makes an object. A workload that takes the place of another, which may be nil, goes on with that one's
// pods. A run may have died in between, so it looks for them whenever it has expected to find the workload.
func (c *Change) create(ctx context.Context, o kube.Object, replaced *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if c.restores(o) {
		return c.createWith(ctx, o, c.Owed(o.Unstructured))
	}
	if c.DryRun || c.Recreator == nil || c.absent[o.Key()] && replaced == nil {
		return c.writer().Create(ctx, o)
	}
	running, err := c.Recreator.Rehome(ctx, o)
	if err != nil {
		return nil, err
	}
	scales := running > 0
	if replaced != nil {
		running, scales = replicasOf(replaced)
	}
	c.formsOf(o) // That finds the autoscalers.
	if _, asks := replicasOf(o.Unstructured); !scales || asks && !c.scalers.now[workloadOf(o.Key())] {
		return c.writer().Create(ctx, o)
	}
	scaled := o
	scaled.Unstructured = o.DeepCopy()
	setReplicas(scaled.Unstructured, running)
	created, err := c.writer().Create(ctx, scaled)
	if err != nil || !c.ServerSide {
		return created, err
	}
	return afresh(ctx, c.Cluster, o, created, func(live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
		return c.leaveReplicas(ctx, scaled.DeepCopy(), o, live)
	})
}

// Recreated returns the targets that this change, or a run that has died in it, may have recreated.
func (c *Change) Recreated(written []*unstructured.Unstructured) (objects []kube.Object) {
	for i, o := range c.Target {
		if c.Recreates && !c.absent[o.Key()] && written[i] != nil && len(c.touched(o, written[i])) > 0 {
			objects = append(objects, o)
		}
	}
	return objects
}
