package stackfile

import (
	"fmt"
	"testing"

	"github.com/helmflow/helmflow/api"
)

const oneRelease = "releases: [{name: a, chart: ./app}]\n"

func TestFaultsOfWindowsSayTheWayOut(t *testing.T) {
	stack, want := header+oneRelease+"environments:\n", []string{}
	for i, c := range [][2]string{
		{`{timeZone: UTC, allow: [{from: 2020-01-01, to: 2020-01-02}]}`, "never open again"},
		{`{allow: [{days: [Mon]}]}`, `"timeZone" is missing`},
		{`{timeZone: Local, allow: [{days: [Mon]}]}`, "such as Europe/Berlin"},
		{`{timeZone: UTC}`, "has no period"},
		{`{timeZone: UTC, allow: [{days: [Mo]}]}`, "list Mon, Tue"},
		{`{timeZone: UTC, allow: [{from: 9am}]}`, `write "09:00"`},
		{`{timeZone: UTC, allow: [{from: "09:00", to: "09:00"}]}`, "begins when it ends"},
		{`{timeZone: UTC, deny: [{reason: why}]}`, "needs days, or from and to"},
		{`{timeZone: UTC, deny: [{from: 2026-12-20}]}`, "must both be dates"},
		{`{timeZone: UTC, deny: [{from: 2026-12-20, to: 2026-01-04}]}`, "ends before it begins"},
		{`{timeZone: UTC, deny: [{from: 2026-12-20, to: 2027-01-04, days: [Mon]}]}`, "remove days"},
		{`{timeZone: UTC, allow: [{days: [Fri], from: "10:00"}], deny: [{days: [Fri]}]}`, "deny covers all"},
	} {
		stack, want = stack+fmt.Sprintf("  e%d: {clusters: [{name: eu}], windows: %s}\n", i, c[0]), append(want, fmt.Sprintf("%d: ...%s", 5+i, c[1]))
	}
	files{"helmflow.yaml": stack}.enter(t)
	expectFaults(t, Options{Environment: "e0", Offline: true}, want...)
}

func TestFaultsOfReceiversSayTheWayOut(t *testing.T) {
	stack, want := header+oneRelease+"notify:\n", []string{}
	for i, c := range [][2]string{
		{`{events: [failed]}`, "exactly one of"},
		{`{events: [], slack: {urlEnv: GOOD}}`, "leave it out"},
		{`{events: [fail], slack: {urlEnv: GOOD}}`, `did you mean "failed"?`},
		{`{slack: {url: "https://a"}}`, "write urlEnv"},
		{`{slack: {urlEnv: UNSET}}`, "optional: true"},
		{`{slack: {urlEnv: BAD}}`, "holds no URL"},
		{`{slack: {secret: slack}}`, "NAMESPACE/NAME"},
		{`{webhook: {secretEnv: GOOD}}`, "one of url and urlEnv"},
		{`{webhook: {url: "https://me:hunter2@a"}}`, "stay out of the file"},
		{`{webhook: {url: "https://a", secretEnv: BAD}}`, "openssl rand"},
		{`{github: {repository: corp/shop}}`, "either tokenEnv or secret"},
		{`{github: {repository: shop, tokenEnv: GOOD}}`, "OWNER/NAME"},
		{`{gitlab: {tokenEnv: GOOD}}`, "CI_PROJECT_ID"},
	} {
		stack, want = stack+"  - "+c[0]+"\n", append(want, fmt.Sprintf("%d: ...%s", 5+i, c[1]))
	}
	files{"helmflow.yaml": stack}.enter(t)
	expectFaults(t, Options{Notifies: true, LookupEnv: lookUp(map[string]string{"GOOD": "https://a", "BAD": "hunter2!"})}, want...)
}

func lookUp(variables map[string]string) func(string) (string, bool) {
	return func(name string) (string, bool) { value, ok := variables[name]; return value, ok }
}

func TestAnEnvironmentsReceiversAddToTheStacks(t *testing.T) {
	files{"helmflow.yaml": header + oneRelease + `vars: {host: audit}
notify:
  - {slack: {urlEnv: SLACK}, optional: true}
  - {webhook: {url: "https://$(vars.host)/$(helmflow.environment)"}}
environments:
  staging: {clusters: [{name: eu}], notify: [{slack: {urlEnv: OTHER}}]}
  production: {clusters: [{name: eu}], notify: [{github: {tokenEnv: TOKEN}, events: [failed]}]}
`}.enter(t)
	resolved := mustLoad(t, Options{Environment: "production", Notifies: true, LookupEnv: lookUp(map[string]string{"TOKEN": "token\n", "GITHUB_REPOSITORY": "corp/shop"})})
	equal(t, "the receivers", resolved.Notify, []api.Receiver{
		{Webhook: &api.Endpoint{URL: "https://audit/production"}}, {Events: []api.Event{api.EventFailed}, GitHub: &api.Endpoint{Project: "corp/shop", Token: "token"}},
	})
	equal(t, "the warnings", resolved.Warnings, []string{"slack is not notified, as the environment variable SLACK is not set"})
	equal(t, "the masked token", resolved.Masked().Notify[1].GitHub.Token, mask)
	mustLoad(t, Options{Environment: "production", LookupEnv: lookUp(nil)})
}
