package draft

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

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
