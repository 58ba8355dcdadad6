// Package testreceiver stands in for Slack, a webhook, GitHub and GitLab on loopback. Each refuses what the real service
// does, by its documentation or its source, and shares no code with the sender.
package testreceiver

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"
)

// The credentials that the services take, and the only project that they have.
const (
	SlackPath = "/services/T0/B0/slack-secret-path"
	Key       = "whsec_c2lnbmluZy1rZXktb2YtdGhlLXRlc3RzIQ=="
	Token     = "forge-secret-token"
	Project   = "corp/shop"
)

// Message is one that a service has accepted.
type Message struct {
	// Service is slack, webhook, github or gitlab. Kind is a CloudEvent's type or a commit's state.
	Service, ID, Kind string
	// Text is what a person would read, or a CloudEvent's data.
	Text string
	// Pipeline is the one that a status of GitLab's has named.
	Pipeline int
}

// Server is all four.
type Server struct {
	URL string

	mu        sync.Mutex
	messages  []Message
	intercept func(http.ResponseWriter, *http.Request) bool
	// running has GitLab's statuses that have not ended.
	running map[string]bool
}

// Start starts one, until the test ends.
func Start(t testing.TB) *Server {
	s := &Server{running: map[string]bool{}}
	mux := http.NewServeMux()
	for pattern, service := range map[string]func(*http.Request, []byte) (Message, int, string){
		"POST " + SlackPath: slack, "POST /hook": webhook,
		"POST /github/repos/" + Project + "/statuses/{sha}": github, "POST /gitlab/projects/{id}/statuses/{sha}": s.gitlab,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body) // A broken one does not parse.
			s.mu.Lock()
			intercept := s.intercept
			s.mu.Unlock()
			if intercept != nil && intercept(w, r) {
				return
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			message, status, reply := service(r, body)
			if status < http.StatusMultipleChoices {
				s.messages = append(s.messages, message)
			}
			w.WriteHeader(status)
			_, _ = io.WriteString(w, reply) // The sender may have gone.
		})
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Intercept lets a function answer requests in the services' place, where it reports true.
func (s *Server) Intercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// Got returns what a service has accepted.
func (s *Server) Got(service string) []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.messages), func(m Message) bool { return m.Service != service })
}

// Kinds reads like "pending success".
func (s *Server) Kinds(service string) string {
	var kinds []string
	for _, message := range s.Got(service) {
		kinds = append(kinds, strings.TrimPrefix(message.Kind, "io.helmflow."))
	}
	return strings.Join(kinds, " ")
}

// slack takes up to 50 blocks, with 1 to 3,000 characters in a section.
func slack(_ *http.Request, body []byte) (Message, int, string) {
	var posted struct {
		Text   string
		Blocks []struct{ Text struct{ Type, Text string } }
	}
	if json.Unmarshal(body, &posted) != nil {
		return Message{}, http.StatusBadRequest, "invalid_payload"
	} else if posted.Text == "" && len(posted.Blocks) == 0 {
		return Message{}, http.StatusBadRequest, "no_text"
	}
	texts := []string{posted.Text}
	for _, block := range posted.Blocks {
		if n := utf8.RuneCountInString(block.Text.Text); n == 0 || n > 3000 || len(posted.Blocks) > 50 || block.Text.Type != "plain_text" && block.Text.Type != "mrkdwn" {
			return Message{}, http.StatusBadRequest, "invalid_blocks"
		}
		texts = append(texts, block.Text.Text)
	}
	return Message{Service: "slack", Text: strings.Join(texts, "\n")}, http.StatusOK, "ok"
}

// webhook checks the signature by the Standard Webhooks specification, and the attributes that CloudEvents 1.0 requires.
func webhook(r *http.Request, body []byte) (Message, int, string) {
	id, stamp := r.Header.Get("webhook-id"), r.Header.Get("webhook-timestamp")
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(Key, "whsec_")) // It is a constant.
	mac := hmac.New(sha256.New, key)
	mac.Write(slices.Concat([]byte(id+"."+stamp+"."), body))
	seconds, err := strconv.ParseInt(stamp, 10, 64)
	signed := slices.Contains(strings.Fields(r.Header.Get("webhook-signature")), "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	if !signed || err != nil || time.Since(time.Unix(seconds, 0)).Abs() > 5*time.Minute || strings.Contains(id, ".") {
		return Message{}, http.StatusUnauthorized, ""
	}
	var event struct {
		SpecVersion, ID, Source, Type string
		Time                          time.Time
		Data                          json.RawMessage
	}
	err = json.Unmarshal(body, &event)
	if err != nil || event.SpecVersion != "1.0" || event.ID == "" || event.Source == "" || event.Type == "" || !strings.HasPrefix(r.Header.Get("Content-Type"), "application/cloudevents+json") {
		return Message{}, http.StatusBadRequest, ""
	}
	return Message{Service: "webhook", ID: id, Kind: event.Type, Text: string(event.Data)}, http.StatusNoContent, ""
}

type status struct {
	State, Context, Description string
	Link                        string `json:"target_url"`
	Pipeline                    int    `json:"pipeline_id"`
}

func (s status) message(service string, r *http.Request) Message {
	return Message{Service: service, Kind: s.State, Pipeline: s.Pipeline, Text: strings.Join([]string{r.PathValue("sha"), s.Context, s.Description, s.Link}, " ")}
}

func github(r *http.Request, body []byte) (Message, int, string) {
	var posted status
	switch err := json.Unmarshal(body, &posted); {
	case r.Header.Get("Authorization") != "Bearer "+Token:
		return Message{}, http.StatusUnauthorized, `{"message":"Bad credentials"}`
	case r.Header.Get("User-Agent") == "":
		return Message{}, http.StatusForbidden, ""
	case err != nil, !slices.Contains([]string{"error", "failure", "pending", "success"}, posted.State),
		utf8.RuneCountInString(posted.Description) > 140, strings.ContainsFunc(posted.Description, func(r rune) bool { return r > 0xffff }):
		return Message{}, http.StatusUnprocessableEntity, `{"message":"Validation Failed"}`
	}
	return posted.message("github", r), http.StatusCreated, "{}"
}

func (s *Server) gitlab(r *http.Request, body []byte) (Message, int, string) {
	var posted status
	err := json.Unmarshal(body, &posted)
	name := r.PathValue("sha") + posted.Context
	switch {
	case r.Header.Get("PRIVATE-TOKEN") != Token:
		return Message{}, http.StatusUnauthorized, `{"message":"401 Unauthorized"}`
	case r.PathValue("id") != Project:
		return Message{}, http.StatusNotFound, `{"message":"404 Project Not Found"}`
	case err != nil, !slices.Contains([]string{"pending", "running", "success", "failed", "canceled"}, posted.State),
		utf8.RuneCountInString(posted.Description) > 255, len(posted.Link) > 255:
		return Message{}, http.StatusBadRequest, `{"error":"a parameter does not have a valid value"}`
	case s.running[name] && (posted.State == "running" || posted.State == "pending"):
		return Message{}, http.StatusBadRequest, fmt.Sprintf(`{"message":"Cannot transition status via :run from :%s"}`, posted.State)
	}
	s.running[name] = posted.State == "running"
	return posted.message("gitlab", r), http.StatusCreated, "{}"
}
