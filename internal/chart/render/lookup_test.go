package render

import (
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helmflow/helmflow/internal/fault"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// cluster serves Secrets alone, and gives every request for one the same reply.
func cluster(status int, body string) roundTripper {
	return func(r *http.Request) (*http.Response, error) {
		code, text := status, body
		if r.URL.Path == "/api/v1" {
			code, text = 200, `{"kind":"APIResourceList","resources":[{"name":"secrets","kind":"Secret","namespaced":true}]}`
		} else if !strings.HasPrefix(r.URL.Path, "/api/v1/namespaces/prod/secrets") || r.URL.Host != LookupHost {
			code, text = 404, "404 page not found"
		}
		return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(text))}, nil
	}
}

const lookUpSecret = `{{ $s := lookup "v1" "Secret" "prod" "db" }}`

func TestLookedUpSecretsAreReportedEvenWithAnError(t *testing.T) {
	const secret = `{"apiVersion":"v1","kind":"Secret","data":{"password":"aHVudGVyMg=="}}`
	request := notes(t, lookUpSecret+`{{ fail (b64dec $s.data.password) }}`)
	request.Lookup = cluster(200, secret)
	result, err := shared.Render(t.Context(), request)
	require.ErrorContains(t, err, "hunter2")
	require.Equal(t, []string{"hunter2"}, slices.Concat(slices.Collect(maps.Values(result.LookedUp))...))

	request = notes(t, `{{ len (lookup "v1" "Secret" "prod" "").items }}`)
	request.Lookup = cluster(200, `{"apiVersion":"v1","kind":"SecretList","items":[`+secret+`]}`)
	result, err = shared.Render(t.Context(), request)
	require.NoError(t, err)
	require.Equal(t, []string{"hunter2"}, slices.Concat(slices.Collect(maps.Values(result.LookedUp))...))
}

func TestOnlyTheObjectsOwn404MeansAbsent(t *testing.T) {
	request := notes(t, lookUpSecret+`{{ empty $s }}`)
	request.Lookup = cluster(404, `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"NotFound","code":404,"details":{"name":"db"}}`)
	require.Equal(t, "true", rendered(t, shared, request).Info.Notes)

	request.Lookup = cluster(404, "404 page not found")
	require.True(t, apierrors.IsNotFound(refused(t, shared, request, fault.ClassDoubtful, "secrets/db")))
	request.Lookup = cluster(500, `{"kind":"Status","code":500,"message":"etcdserver: leader changed"}`)
	_ = refused(t, shared, request, fault.ClassTransient, "leader changed")
	request.Lookup = cluster(200, `{"kind":"Sec`)
	_ = refused(t, shared, request, fault.ClassTransient, "cut short")
	request.Lookup = roundTripper(func(*http.Request) (*http.Response, error) { return nil, syscall.ECONNRESET })
	require.ErrorIs(t, refused(t, shared, request, fault.ClassTransient, "lookup"), syscall.ECONNRESET)
}

func TestALookupOfAnUnservedAPIBehavesAsInHelm(t *testing.T) {
	request := notes(t, `{{ lookup "example.com/v1" "Widget" "prod" "a" }}`)
	request.Lookup = cluster(200, "")
	_ = refused(t, shared, request, fault.ClassPermanent, "unable to get apiresource")

	request = notes(t, `{{ empty (lookup "v1" "Widget" "prod" "a") }}`)
	request.Lookup = cluster(200, "")
	require.Equal(t, "true", rendered(t, shared, request).Info.Notes)
}
