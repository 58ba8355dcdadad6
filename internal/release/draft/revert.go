package draft

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/merge"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// secretsPath matches that of one Secret, and those of a namespace's and of all.
var secretsPath = regexp.MustCompile(`^/api/v1/(?:namespaces/([^/]+)/)?secrets(?:/([^/]*))?$`)

// reverting answers lookups of Secrets so that a revert finds the password that goes with the data. A Secret, even one
// that has gone, has the keys that it has lost since the release's last success, and others' values that were written
// over since. For the input of that success it also has the chart's own: any other input may build on what has followed.
type reverting struct {
	*Drafter
	// saved returns nil if lookups are to find only what the cluster has.
	saved func() (*savedValues, error)
}

// savedValues is what lookups find besides.
type savedValues struct {
	// Change has what has been displaced, and no target.
	*apply.Change
	// undoing leads back to the last success. It is nil for any other input.
	undoing *apply.Change
	// secrets are those of which something is to be found, as the release has last had them.
	secrets []*unstructured.Unstructured
}

func (d *Drafter) reverting(ctx context.Context, in *Input, history record.History) reverting {
	return reverting{d, sync.OnceValues(func() (*savedValues, error) { return d.savedFor(ctx, in, history) })}
}

func (d *Drafter) savedFor(ctx context.Context, in *Input, history record.History) (*savedValues, error) {
	books, err := d.Ledger(ctx, history)
	if err != nil {
		return nil, err
	}
	saved := &savedValues{}
	if saved.Change, err = d.WayBack(ctx, history, 0); err != nil {
		return nil, err
	}
	saved.undoing, err = d.undoingFor(ctx, in, history, books)
	if err != nil || len(saved.Displaced) == 0 && saved.undoing == nil {
		return nil, err
	}
	// A retried job must find the release as it has left it, or it would not be unchanged.
	retries := history.Newest().Deployed() && record.SameInput(books.Last().Digest, in.Digest)
	for i := range saved.Displaced {
		if retries || saved.Displaced[i].Revision <= books.Base() {
			saved.Displaced[i].Values = nil
		}
	}
	earlier, err := d.Earlier(ctx, history, false)
	if err != nil {
		return nil, err
	}
	for _, last := range (&apply.Change{Earlier: earlier}).Dropped() {
		holds := func(d apply.Displaced) bool { return d.Names(last.Unstructured) && len(d.Values)+len(d.Dropped) > 0 }
		if !last.Is(kube.SecretKind) || !slices.ContainsFunc(saved.Displaced, holds) && saved.targetOf(last.Unstructured) < 0 {
			continue
		}
		stamped, err := saved.Release.Stamp(last.Object)
		if err != nil {
			return nil, err
		}
		secret := merge.WithValues(stamped.Unstructured, nil)
		delete(secret.Object, "immutable")
		saved.secrets = append(saved.secrets, secret)
	}
	return saved, nil
}

func (d *Drafter) undoingFor(ctx context.Context, in *Input, history record.History, books *ledger.Ledger) (*apply.Change, error) {
	base, revertible := books.Revertible()
	head, found := history.Find(base.Revision)
	if !revertible || !found {
		return nil, nil
	}
	body, err := d.Body(ctx, head)
	switch {
	case errors.Is(err, record.ErrCorrupt):
		return nil, nil
	case err != nil:
		return nil, err
	case !record.SameInput(base.Digest, in.Digest) && (base.Digest != "" || !in.resembles(body)):
		return nil, nil
	}
	change, err := d.ChangeFrom(ctx, body, history)
	if err == nil {
		change.Target, err = d.Stored(ctx, body)
	}
	if err != nil {
		return nil, err
	}
	change.Recreator = nil // It is only asked for values.
	return change, d.Undo(ctx, change, record.Mark{Undoes: true, Source: base.Revision})
}

// resembles reports whether a record, which need have no digest, has the input's chart version and values.
func (in *Input) resembles(body *record.Body) bool {
	var stored map[string]any
	_ = json.Unmarshal(body.Config(), &stored) // A record may have no values.
	had, _ := json.Marshal(stored)
	has, _ := json.Marshal(in.Merged)
	sameValues := len(stored)+len(in.Merged) == 0 || bytes.Equal(had, has)
	return sameValues && body.Chart() == in.Chart.Name+"-"+in.Chart.Version
}

func (r reverting) RoundTrip(request *http.Request) (*http.Response, error) {
	path := secretsPath.FindStringSubmatch(request.URL.Path)
	if path == nil {
		return r.Cluster.RoundTrip(request)
	}
	saved, err := r.saved()
	if err != nil {
		return nil, err
	}
	response, err := r.Cluster.RoundTrip(request)
	if err != nil || saved == nil || response.StatusCode != http.StatusOK && response.StatusCode != http.StatusNotFound {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	if err = cmp.Or(err, response.Body.Close()); err != nil {
		return nil, err
	}
	var reply unstructured.Unstructured
	if reply.UnmarshalJSON(body) == nil {
		if saved.addGone(&reply, path[1], path[2]) {
			response.StatusCode = http.StatusOK
		}
		items, _ := reply.Object["items"].([]any)
		for _, item := range append(items, reply.Object) {
			secret, _ := item.(map[string]any)
			if err := r.addValues(request.Context(), &unstructured.Unstructured{Object: secret}, saved); err != nil {
				return nil, err
			}
		}
		body, err = reply.MarshalJSON()
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

// addGone adds the Secrets that have gone to the reply for a namespace and a name, which may be empty.
// It reports whether the reply is no longer that there is none.
func (s *savedValues) addGone(reply *unstructured.Unstructured, namespace, name string) bool {
	absent := reply.GetKind() == "Status" && kube.Child(reply.Object, "details", "name") == name
	for _, last := range s.secrets {
		items, _ := reply.Object["items"].([]any)
		listed := slices.ContainsFunc(items, func(item any) bool {
			return kube.Child(item, "metadata", "namespace") == last.GetNamespace() && kube.Child(item, "metadata", "name") == last.GetName()
		})
		switch {
		case namespace != "" && namespace != last.GetNamespace():
		case absent && name == last.GetName():
			reply.Object = last.DeepCopy().Object
			return true
		case reply.GetKind() == "SecretList" && !listed:
			reply.Object["items"] = append(items, last.DeepCopy().Object)
		}
	}
	return false
}

func (r reverting) addValues(ctx context.Context, live *unstructured.Unstructured, saved *savedValues) error {
	if live.GetName() == "" {
		return nil
	}
	live.SetGroupVersionKind(kube.SecretKind.WithVersion("v1")) // A list's items have none.
	values := map[string]string{}
	if !saved.Release.OwnedByAnother(live) {
		values = saved.Owed(live)
	}
	if at := saved.targetOf(live); at >= 0 && saved.Release.Owns(live) {
		undone, err := saved.undoing.Guess(warn.To(ctx, func(redact.Text) {}), saved.undoing.Target[at], live)
		if err != nil {
			return err
		}
		values, _, _ = unstructured.NestedStringMap(undone.Object, "data")
	}
	if len(values) > 0 {
		r.Secrets.AddForeign(live.DeepCopy()) // The templates will not see these values.
	}
	for key, value := range values {
		_ = unstructured.SetNestedField(live.Object, value, "data", key) // A Secret's data is a map.
	}
	for _, d := range slices.Backward(saved.DisplacedFrom(live)) {
		for key, value := range d.Dropped {
			if kube.Child(live.Object, "data", key) == nil {
				_ = unstructured.SetNestedField(live.Object, value, "data", key) // A Secret's data is a map.
			}
		}
	}
	return nil
}

// targetOf returns a Secret's position among the targets of an exact revert, or -1.
func (s *savedValues) targetOf(secret *unstructured.Unstructured) int {
	if s.undoing == nil {
		return -1
	}
	return slices.IndexFunc(s.undoing.Target, func(o kube.Object) bool { return o.Key() == kube.Object{Unstructured: secret}.Key() })
}
