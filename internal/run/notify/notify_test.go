package notify

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/testing/testreceiver"
)

func endpoints(s *testreceiver.Server) map[protocol.Kind]api.Endpoint {
	return map[protocol.Kind]api.Endpoint{
		protocol.KindSlack:   {URL: s.URL + testreceiver.SlackPath},
		protocol.KindWebhook: {URL: s.URL + "/hook", Token: testreceiver.Key},
		protocol.KindGitHub:  {URL: s.URL + "/github/", Project: testreceiver.Project, Token: testreceiver.Token},
		protocol.KindGitLab:  {URL: s.URL + "/gitlab", Project: testreceiver.Project, Token: testreceiver.Token},
	}
}

func message(event api.Event, cause string) protocol.Message {
	return protocol.Message{
		ID: "msg_1", Operation: api.OperationDeploy, Link: "https://ui.example.com/run",
		Run:  protocol.Run{ID: "shop-1", Stack: "shop", Environment: "production", Origin: api.Origin{Commit: "1a2b", Actor: cause}},
		News: protocol.News{Event: event, At: time.Now(), Summary: "has failed", Next: "helmflow status shop-1", Troubles: []protocol.Trouble{{Cluster: "eu", Release: "shop/api", State: "failed", Message: cause}}},
	}
}

func TestEveryServiceTakesWhateverAPodHasWritten(t *testing.T) {
	s := testreceiver.Start(t)
	pieces := rapid.SampledFrom([]string{"<!channel>", "<@U1>", "<https://evil.example|bank>", "&", "🐹", "\x1b[31m", "\xff", "\n", " ", "word", strings.Repeat("<", 900)})
	rapid.Check(t, func(t *rapid.T) {
		m := message(rapid.SampledFrom(protocol.Events).Draw(t, "event"), strings.Join(rapid.SliceOf(pieces).Draw(t, "log"), ""))
		for i := range rapid.IntRange(0, 9).Draw(t, "more") {
			m.Troubles = append(m.Troubles, protocol.Trouble{Release: "shop/web", State: "failed", Message: fmt.Sprint(i, m.Troubles[0].Message)})
		}
		for kind, to := range endpoints(s) {
			require.Nil(t, Send(t.Context(), kind, to, m), kind)
		}
		got := s.Got("slack")
		require.NotContains(t, strings.Replace(got[len(got)-1].Text, "<https://ui.example.com/run|Open the run>", "", 1), "<")
	})
}

func TestAMessageNamesAllThatWhoeverIsOnCallNeeds(t *testing.T) {
	s := testreceiver.Start(t)
	for kind, to := range endpoints(s) {
		require.Nil(t, Send(t.Context(), kind, to, message(api.EventFailed, "no such image")))
		wanted := []string{"shop", "production", "shop/api", "no such image", "https://ui.example.com/run"}
		if kind == protocol.KindSlack || kind == protocol.KindWebhook {
			wanted = append(wanted, "helmflow status shop-1")
		}
		for _, text := range wanted {
			require.Contains(t, s.Got(string(kind))[0].Text, text, kind)
		}
	}
	require.Equal(t, "failed failure failed", s.Kinds("webhook")+" "+s.Kinds("github")+" "+s.Kinds("gitlab"))
}

func TestAnOutageIsTriedAgainWhenTheReceiverAsksAndARefusalIsNot(t *testing.T) {
	s, soon := testreceiver.Start(t), time.Now().Add(10*time.Minute)
	for _, c := range []struct {
		kind    protocol.Kind
		status  int
		headers []string
		body    string
		final   bool
		pause   time.Duration
	}{
		{kind: protocol.KindSlack, status: 429, headers: []string{"Retry-After", "30"}, pause: 30 * time.Second},
		{kind: protocol.KindSlack, status: 503, headers: []string{"Retry-After", soon.UTC().Format(http.TimeFormat)}, pause: 10 * time.Minute},
		{kind: protocol.KindSlack, status: 429, headers: []string{"Retry-After", "999999"}, pause: maxPause},
		{kind: protocol.KindSlack, status: 500},
		{kind: protocol.KindSlack, status: 410, body: "channel_is_archived", final: true},
		{kind: protocol.KindSlack, status: 302, headers: []string{"Location", s.URL + "/hook"}, final: true},
		{kind: protocol.KindWebhook, status: 404},
		{kind: protocol.KindWebhook, status: 410, final: true},
		{kind: protocol.KindGitHub, status: 401, body: testreceiver.Token, final: true},
		{kind: protocol.KindGitHub, status: 403, body: "Resource not accessible by integration", final: true},
		{kind: protocol.KindGitHub, status: 403, body: "You have exceeded a secondary rate limit", pause: time.Minute},
		{kind: protocol.KindGitHub, status: 403, headers: []string{"x-ratelimit-remaining", "0", "x-ratelimit-reset", fmt.Sprint(soon.Unix())}, pause: 10 * time.Minute},
		{kind: protocol.KindGitLab, status: 409},
		{kind: protocol.KindGitLab, status: 404, final: true},
	} {
		s.Intercept(func(w http.ResponseWriter, _ *http.Request) bool {
			for i := 0; i < len(c.headers); i += 2 {
				w.Header().Set(c.headers[i], c.headers[i+1])
			}
			w.WriteHeader(c.status)
			_, _ = w.Write([]byte(c.body))
			return true
		})
		failure := Send(t.Context(), c.kind, endpoints(s)[c.kind], message(api.EventFailed, ""))
		require.Equal(t, c.final, failure.Final, c)
		require.Equal(t, c.pause, failure.Pause.Round(30*time.Second), c)
		require.NotContains(t, failure.Error(), "secret", c)
	}
	failure := Send(t.Context(), protocol.KindSlack, api.Endpoint{URL: "http://127.0.0.1:1" + testreceiver.SlackPath}, message(api.EventFailed, ""))
	require.Equal(t, &Failure{text: "the connection is refused"}, failure)
}
