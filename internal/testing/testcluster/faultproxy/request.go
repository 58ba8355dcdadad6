package faultproxy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Request describes a request that reached the proxy.
type Request struct {
	Seq         int // from 1, in order of arrival
	Time        time.Time
	Method      string
	Path        string
	Verb        string // get, list, watch, create, update, patch, delete or deletecollection
	Group       string
	Resource    string // plural; empty for discovery and other paths that name no resource
	Subresource string
	Namespace   string
	Name        string // for a create, from the body
	DryRun      bool

	// The rest is set only in Proxy.Requests.

	Faulted bool
	Code    int // the apiserver's answer; 0 if it gave none, or none yet
}

// IsWrite reports whether the request asks to change the cluster. A dry run does not.
func (r Request) IsWrite() bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead && !r.DryRun
}

var requestInfo = request.RequestInfoFactory{
	APIPrefixes:          sets.NewString("api", "apis"),
	GrouplessAPIPrefixes: sets.NewString("api"),
}

// describe reads the whole body into memory, so that it can still be sent once the client has died.
func describe(r *http.Request) (Request, error) {
	info, err := requestInfo.NewRequestInfo(r)
	if err != nil {
		return Request{}, err
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return Request{}, err
	}
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))

	described := Request{
		Time: time.Now(), Method: r.Method, Path: r.URL.Path,
		Verb: info.Verb, Group: info.APIGroup, Resource: info.Resource, Subresource: info.Subresource,
		Namespace: info.Namespace, Name: info.Name, DryRun: r.URL.Query().Has("dryRun"),
	}
	switch {
	case info.Verb == "create" && info.Name == "":
		var object metav1.PartialObjectMetadata
		decode(body, &object)
		described.Name = object.Name
	case r.Method == http.MethodDelete:
		var options metav1.DeleteOptions
		decode(body, &options)
		described.DryRun = described.DryRun || len(options.DryRun) > 0
	}
	return described, nil
}

// decode reads JSON or Kubernetes' protobuf. Judging a malformed body is left to the apiserver.
func decode(body []byte, into interface{ Unmarshal([]byte) error }) {
	message, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00"))
	if !isProtobuf {
		_ = json.Unmarshal(body, into)
		return
	}
	var envelope runtime.Unknown
	if envelope.Unmarshal(message) == nil {
		_ = into.Unmarshal(envelope.Raw)
	}
}
