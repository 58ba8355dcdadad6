package render

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

const lookupTimeout = time.Minute

// AnySecret stands among the names of looked-up Secrets for those that are not known, such as the ones that a list will have.
const AnySecret = "*"

var secretPath = regexp.MustCompile(`^/api/v1/namespaces/([^/]+)/secrets/([^/]+)$`)

// lookup passes on only an object or the certainty that there is none. Helm
// takes any 404 for "absent", and a chart would then make a new password.
func (s *session) lookup(ctx context.Context, uri string) (answer, error) {
	if reply, ok := s.discovery[uri]; ok {
		return reply, nil
	}
	path, _, _ := strings.Cut(uri, "?")
	reply, header, err := s.get(ctx, uri)
	if err != nil {
		return answer{}, redact.Errorf("lookup %s: %w", path, err)
	}
	discovery := isDiscovery(path)
	if reply.Status != http.StatusOK {
		refusal := statusError(reply, header)
		if reply.Status != http.StatusNotFound || !discovery && !fault.Absent(refusal) {
			return answer{}, redact.Errorf("lookup %s: %w", path, refusal)
		}
		if named := secretPath.FindStringSubmatch(path); named != nil {
			s.noteSecret(named[1]+"/"+named[2], nil)
		}
		return reply, nil
	}
	if !json.Valid(reply.Body) {
		return answer{}, redact.Errorf("lookup %s: the reply is cut short: %w", path, io.ErrUnexpectedEOF)
	}
	if discovery { // Helm repeats it before every lookup.
		if s.discovery == nil {
			s.discovery = map[string]answer{}
		}
		s.discovery[uri] = reply
	} else if strings.HasPrefix(path, "/api/") && strings.Contains(path, "/secrets") {
		s.noteSecrets(reply.Body)
	}
	return reply, nil
}

func (s *session) get(ctx context.Context, uri string) (answer, http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+LookupHost+uri, nil)
	if err != nil {
		return answer{}, nil, err
	}
	request.Header.Set("Accept", "application/json")
	response, err := s.job.Request.Lookup.RoundTrip(request)
	if err != nil {
		return answer{}, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxMessageBytes+1))
	if len(body) > maxMessageBytes {
		err = fault.Permanentf("the reply is larger than the limit of %d MiB", maxMessageBytes>>20)
	}
	return answer{Status: response.StatusCode, Body: body}, response.Header, err
}

// isDiscovery matches /api/VERSION and /apis/GROUP/VERSION.
func isDiscovery(path string) bool {
	segments := strings.Split(strings.Trim(path, "/"), "/")
	return len(segments) <= 2 || segments[0] == "apis" && len(segments) == 3
}

func statusError(reply answer, header http.Header) *apierrors.StatusError {
	var status metav1.Status
	if json.Unmarshal(reply.Body, &status) == nil && status.Kind == "Status" && status.Code != 0 {
		return &apierrors.StatusError{ErrStatus: status}
	}
	retryAfter, _ := strconv.Atoi(header.Get("Retry-After"))
	text := strings.TrimSpace(string(reply.Body[:min(len(reply.Body), 512)]))
	return apierrors.NewGenericServerResponse(reply.Status, http.MethodGet, schema.GroupResource{}, "", text, retryAfter, true)
}

func (s *session) noteSecrets(body []byte) {
	type secret struct {
		Metadata struct{ Namespace, Name string } `json:"metadata"`
		Data     map[string][]byte                `json:"data"`
	}
	var reply struct {
		secret
		Kind  string   `json:"kind"`
		Items []secret `json:"items"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.Kind != "Secret" && reply.Kind != "SecretList" {
		return
	}
	if reply.Kind == "SecretList" {
		s.noteSecret(AnySecret, nil)
	}
	for _, item := range append(reply.Items, reply.secret) {
		if item.Metadata.Name != "" || len(item.Data) > 0 {
			s.noteSecret(item.Metadata.Namespace+"/"+item.Metadata.Name, item.Data)
		}
	}
}

// noteSecret also serves one that is absent: an install looks up the Secret that it is about to make.
func (s *session) noteSecret(name string, data map[string][]byte) {
	if s.lookedUp == nil {
		s.lookedUp = map[string][]string{}
	}
	texts := s.lookedUp[name]
	for _, value := range data {
		if !slices.Contains(texts, string(value)) {
			texts = append(texts, string(value))
		}
	}
	s.lookedUp[name] = texts
}
