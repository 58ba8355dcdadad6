package testcluster

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"
)

// AuditEvent is one request as the apiserver saw it.
type AuditEvent struct {
	User        string
	As          string // whom the user has impersonated, if anybody
	Verb        string // get, list, watch, create, update, patch, delete or deletecollection; an apply that has created is a create
	Group       string
	Resource    string // plural; empty for discovery and other paths that name no resource
	Subresource string
	Namespace   string
	Name        string
	URI         string
	Code        int
	DryRun      bool
	Time        time.Time // when the request arrived
}

// Wrote reports whether the request was a write that succeeded and was no dry run.
func (e AuditEvent) Wrote() bool {
	return e.Code < 300 && !e.DryRun && slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, e.Verb)
}

// AuditFilter selects events. An empty field matches everything.
type AuditFilter struct {
	User      string
	Verb      string
	Resource  string
	Namespace string
	Name      string
	// Wrote keeps only the events for which AuditEvent.Wrote is true.
	Wrote bool
}

func (f AuditFilter) matches(e AuditEvent) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	return is(f.User, e.User) && is(f.Verb, e.Verb) && is(f.Resource, e.Resource) &&
		is(f.Namespace, e.Namespace) && is(f.Name, e.Name) && (!f.Wrote || e.Wrote())
}

// Audit returns the matching requests in the order in which they ended (a watch: opened).
// The cluster's own components are left out, and a request in flight when the apiserver was
// killed may be missing. Audit panics if the log cannot be read, as after Stop: an empty
// answer would let a test conclude that nothing was written.
func (c *Cluster) Audit(filter AuditFilter) []AuditEvent {
	c.audit.mu.Lock()
	defer c.audit.mu.Unlock()
	if err := c.audit.readNew(); err != nil {
		panic(fmt.Errorf("read the audit log: %w", err))
	}
	var events []AuditEvent
	for _, event := range c.audit.events {
		if filter.matches(event) {
			events = append(events, event)
		}
	}
	return events
}

type auditLog struct {
	path string

	mu     sync.Mutex
	offset int64
	events []AuditEvent
}

func (l *auditLog) readNew() error {
	file, err := os.Open(l.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if _, err := file.Seek(l.offset, io.SeekStart); err != nil {
		return err
	}
	reader := bufio.NewReader(file)
	for {
		line, err := reader.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil // a line that is still being written is read next time
		}
		if err != nil {
			return err
		}
		event, err := parseAuditEvent(line)
		if err != nil {
			return fmt.Errorf("at byte %d: %w", l.offset, err)
		}
		l.offset += int64(len(line))
		l.events = append(l.events, event)
	}
}

func parseAuditEvent(line []byte) (AuditEvent, error) {
	var raw struct {
		Verb, RequestURI         string
		User, ImpersonatedUser   struct{ Username string }
		ObjectRef                struct{ APIGroup, Resource, Subresource, Namespace, Name string }
		ResponseStatus           struct{ Code int }
		RequestObject            struct{ DryRun []string }
		RequestReceivedTimestamp time.Time
	}
	if err := json.Unmarshal(line, &raw); err != nil {
		return AuditEvent{}, err
	}
	uri, err := url.ParseRequestURI(raw.RequestURI)
	if err != nil {
		return AuditEvent{}, err
	}
	if raw.Verb == "patch" && raw.ResponseStatus.Code == http.StatusCreated {
		raw.Verb = "create"
	}
	return AuditEvent{
		User:        raw.User.Username,
		As:          raw.ImpersonatedUser.Username,
		Verb:        raw.Verb,
		Group:       raw.ObjectRef.APIGroup,
		Resource:    raw.ObjectRef.Resource,
		Subresource: raw.ObjectRef.Subresource,
		Namespace:   raw.ObjectRef.Namespace,
		Name:        raw.ObjectRef.Name,
		URI:         raw.RequestURI,
		Code:        raw.ResponseStatus.Code,
		DryRun:      uri.Query().Has("dryRun") || len(raw.RequestObject.DryRun) > 0,
		Time:        raw.RequestReceivedTimestamp,
	}, nil
}
