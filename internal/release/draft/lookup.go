package draft

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
)

// maxOwnObject is more than the apiserver stores of one object.
const maxOwnObject = 4 << 20

// withoutOwn answers lookups as the cluster did before a release was installed.
type withoutOwn struct {
	cluster http.RoundTripper
	release apply.Release
}

func (w withoutOwn) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := w.cluster.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	body := response.Body
	start, err := io.ReadAll(io.LimitReader(body, maxOwnObject))
	if err != nil {
		_ = body.Close() // It has failed already.
		return nil, err
	}
	var object metav1.PartialObjectMetadata
	if json.Unmarshal(start, &object) == nil && w.release.Owns(&object) {
		absent := apierrors.NewNotFound(schema.GroupResource{Resource: object.Kind}, object.Name).ErrStatus
		absent.APIVersion, absent.Kind, response.StatusCode = "v1", "Status", http.StatusNotFound
		start, _ = json.Marshal(absent) // A status always marshals.
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), body), body}
	return response, nil
}

// secretsPath matches that of one Secret, and those of a namespace's and of all.
var secretsPath = regexp.MustCompile(`^/api/v1/(namespaces/[^/]+/)?secrets(/|$)`)

// withDropped answers lookups of a Secret with the keys that it has lost since the release's last success.
// So a revert finds the password that goes with the data.
type withDropped struct{ *Drafter }

func (w withDropped) RoundTrip(request *http.Request) (*http.Response, error) {
	if !secretsPath.MatchString(request.URL.Path) {
		return w.Cluster.RoundTrip(request)
	}
	displaced, err := w.DisplacedAfter(request.Context(), 0)
	if err != nil {
		return nil, err
	}
	response, err := w.Cluster.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK || len(displaced) == 0 {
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
			addDropped(secret, displaced)
		}
		body, err = reply.MarshalJSON()
	}
	response.Body = io.NopCloser(bytes.NewReader(body))
	return response, err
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
