package notify

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// cloudEvent is version 1.0 in the structured mode for JSON. docs/change-control.md describes it, and receivers rely on it.
type cloudEvent struct {
	SpecVersion string    `json:"specversion"`
	ID          string    `json:"id"`
	Source      string    `json:"source"`
	Type        string    `json:"type"`
	Subject     string    `json:"subject"`
	Time        time.Time `json:"time"`
	ContentType string    `json:"datacontenttype"`
	Data        eventData `json:"data"`
}

type eventData struct {
	Event       api.Event          `json:"event"`
	Run         string             `json:"run"`
	Operation   api.Operation      `json:"operation,omitempty"`
	Stack       string             `json:"stack"`
	Environment string             `json:"environment,omitempty"`
	Origin      api.Origin         `json:"origin,omitzero"`
	Summary     string             `json:"summary"`
	Cause       string             `json:"cause,omitempty"`
	Releases    []protocol.Trouble `json:"releases,omitempty"`
	More        int                `json:"moreReleases,omitempty"`
	Approval    *api.Approval      `json:"approval,omitempty"`
	Link        string             `json:"link,omitempty"`
	Next        string             `json:"next,omitempty"`
	protocol.Tracked
}

// IsKey reports whether a text can sign messages.
func IsKey(key string) bool {
	_, err := standardwebhooks.NewWebhook(key)
	return err == nil
}

// toWebhook takes only 410 for final, as the Standard Webhooks scheme does: a receiver that is down may answer anything.
func toWebhook(ctx context.Context, to api.Endpoint, m protocol.Message) *Failure {
	body := encode(cloudEvent{
		SpecVersion: "1.0", ID: m.ID, Type: "io.helmflow." + string(m.Event), Subject: m.Run.ID, Time: m.At.UTC(), ContentType: "application/json",
		Source: strings.TrimSuffix("/helmflow/"+url.PathEscape(m.Run.Stack)+"/"+url.PathEscape(m.Run.Environment), "/"),
		Data: eventData{
			m.Event, m.Run.ID, m.Operation, m.Run.Stack, m.Run.Environment, m.Run.Origin, headline(m), m.Cause, slices.Concat(m.Troubles, m.Changed), m.More, m.Approval, m.Link, m.Next, m.Tracked,
		},
	})
	now := time.Now()
	headers := map[string]string{
		"Content-Type":                          "application/cloudevents+json; charset=utf-8",
		standardwebhooks.HeaderWebhookID:        m.ID,
		standardwebhooks.HeaderWebhookTimestamp: strconv.FormatInt(now.Unix(), 10),
	}
	if to.Token != "" {
		signer, err := standardwebhooks.NewWebhook(to.Token)
		if err == nil {
			headers[standardwebhooks.HeaderWebhookSignature], err = signer.Sign(m.ID, now, body)
		}
		if err != nil {
			return finalf("its key is not in base64")
		}
	}
	reply, failure := post(ctx, to.URL, body, headers)
	if failure != nil {
		return failure
	}
	if failure = reply.failure(); failure != nil {
		failure.Final = reply.status == http.StatusGone
	}
	return failure
}
