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
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// secretsPath matches that of one Secret, and those of a namespace's and of all.
var secretsPath = regexp.MustCompile(`^/api/v1/(namespaces/[^/]+/)?secrets(/|$)`)

// reverting answers lookups of Secrets so that a revert finds the password that goes with the data. A Secret has
// the keys that it has lost since the release's last success. For the input of that success, it also has the values
// that an undoing would give it: any other input may build on what has followed.
type reverting struct {
	*Drafter
	// undoing returns nil for any other input.
	undoing func() (*apply.Change, error)
}

func (d *Drafter) reverting(ctx context.Context, in *Input, history record.History) reverting {
	return reverting{d, sync.OnceValues(func() (*apply.Change, error) { return d.undoingFor(ctx, in, history) })}
}

func (d *Drafter) undoingFor(ctx context.Context, in *Input, history record.History) (*apply.Change, error) {
	books, err := d.Ledger(ctx, history)
	if err != nil {
		return nil, err
	}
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
	if !secretsPath.MatchString(request.URL.Path) {
		return r.Cluster.RoundTrip(request)
	}
	displaced, err := r.DisplacedAfter(request.Context(), 0)
	if err != nil {
		return nil, err
	}
	undoing, err := r.undoing()
	if err != nil {
		return nil, err
	}
	response, err := r.Cluster.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK || len(displaced) == 0 && undoing == nil {
		return response, err
	}
	body, err := io.ReadAll(response.Body)
	if err = cmp.Or(err, response.Body.Close()); err != nil {
		return nil, err
	}
	var reply unstructured.Unstructured
	if reply.UnmarshalJSON(body) == nil {
		items, _ := reply.Object["items"].([]any)
		for _, item := range append(items, reply.Object) {
			secret, _ := item.(map[string]any)
			if err := r.addUndone(request.Context(), secret, undoing); err != nil {
				return nil, err
			}
			addDropped(secret, displaced)
		}
		body, err = reply.MarshalJSON()
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
}

func (r reverting) addUndone(ctx context.Context, secret map[string]any, undoing *apply.Change) error {
	live := &unstructured.Unstructured{Object: secret}
	if undoing == nil || !undoing.Release.Owns(live) {
		return nil
	}
	at := slices.IndexFunc(undoing.Target, func(o kube.Object) bool {
		return o.Is(kube.SecretKind) && o.GetNamespace() == live.GetNamespace() && o.GetName() == live.GetName()
	})
	if at < 0 {
		return nil
	}
	live.SetGroupVersionKind(undoing.Target[at].GroupVersionKind()) // A list's items have none.
	r.Secrets.AddForeign(live.DeepCopy())                           // The templates will not see these values.
	undone, err := undoing.Guess(warn.To(ctx, func(redact.Text) {}), undoing.Target[at], live)
	if err != nil {
		return err
	}
	values, _, _ := unstructured.NestedStringMap(undone.Object, "data")
	for key, value := range values {
		_ = unstructured.SetNestedField(secret, value, "data", key) // A Secret's data is a map.
	}
	return nil
}

func addDropped(secret map[string]any, displaced []apply.Displaced) {
	for _, d := range slices.Backward(displaced) {
		for key, value := range d.Dropped {
			if kube.Child(secret, "metadata", "uid") == string(d.UID) && kube.Child(secret, "data", key) == nil {
				_ = unstructured.SetNestedField(secret, value, "data", key) // A Secret's data is a map.
			}
		}
	}
}
