package stackfile

import (
	"cmp"
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/notify"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

type (
	receiverURL string
	secretName  string
)

func (s receiverURL) check(decoder) error {
	if parsed, err := url.Parse(string(s)); err == nil && parsed.User != nil {
		return errors.New("credentials stay out of the file: name a variable or a Secret that holds them")
	}
	return unless(notify.IsURL(string(s)), "is not a URL: write https://HOST/PATH")
}

func (s secretName) check(d decoder) error {
	return unless(strings.Contains(string(s), "/") && objectName(s).check(d) == nil, "is not the name of a Secret in the cluster: write NAMESPACE/NAME, in lower case")
}

func (n notifySpec) check(decoder) error {
	return cmp.Or(
		unless(count(n.Slack.isSet(), n.Webhook.isSet(), n.GitHub.isSet(), n.GitLab.isSet()) == 1, "an entry has exactly one of slack, webhook, github and gitlab"),
		unless(n.Events == nil || len(n.Events) > 0, "events is empty: leave it out for all of them"))
}

func (s slackSpec) check(decoder) error {
	return unless(s.URLEnv.isSet() != (s.Secret != ""), "give either urlEnv or secret")
}

func (s webhookSpec) check(decoder) error {
	return unless(count(s.URL != "", s.URLEnv.isSet()) == 1 || s.URL == "" && s.Secret != "", "give one of url and urlEnv, or a secret that has the key url")
}

func (s forgeSpec) check(decoder) error {
	return unless(s.TokenEnv.isSet() != (s.Secret != ""), "give either tokenEnv or secret")
}

var gitHubRepository = regexp.MustCompile(`^[\w.-]+/[\w.-]+$`)

func (s githubSpec) check(d decoder) error {
	return cmp.Or(s.forgeSpec.check(d), unless(s.Repository == "" || gitHubRepository.MatchString(s.Repository), "%q is not a repository: write OWNER/NAME", s.Repository))
}

// receivers returns the stack's and then the environment's. What the environment holds is needed only by a command that notifies.
// The lasting ones take no address and no token from there.
func (l *loader) receivers(specs ...[]field[notifySpec]) (all, lasting []api.Receiver) {
	for i, spec := range slices.Concat(specs...) {
		if i == protocol.MaxReceivers {
			l.fault(spec.at, "notify: there are more than the limit of %d receivers: have one webhook pass the messages on", protocol.MaxReceivers)
			break
		}
		if !spec.usable() || l.Only != "" && !spec.value.takes(l.Only) {
			continue
		}
		r := &receiving{loader: l, optional: spec.value.Optional || l.NotifiesIfItCan}
		if receiver := r.resolve(spec.value); r.lacks == "" || !l.Notifies {
			all = append(all, receiver)
			if !r.secretive {
				lasting = append(lasting, withoutPipeline(receiver))
			}
		} else if kind, _ := protocol.KindOf(receiver); r.optional {
			l.warnings = append(l.warnings, string(kind)+" is not notified, as the environment variable "+envName(r.lacks).String()+" is not set")
		}
	}
	return all, lasting
}

func withoutPipeline(receiver api.Receiver) api.Receiver {
	if to := receiver.GitLab; to != nil {
		receiver.GitLab = &api.Endpoint{URL: to.URL, Project: to.Project, Secret: to.Secret}
	}
	return receiver
}

var ofNoCommit = []api.Event{api.EventDrift, api.EventFrozen, api.EventUnfrozen}

func (n notifySpec) takes(event api.Event) bool {
	setsStatus := n.GitHub.isSet() || n.GitLab.isSet()
	return (n.Events == nil || slices.Contains(n.Events, event)) && (!setsStatus || !slices.Contains(ofNoCommit, event))
}

// receiving is one receiver in the making.
type receiving struct {
	*loader
	optional bool
	// lacks is a variable that is not set.
	lacks string
	// secretive says that a variable holds its address or its token.
	secretive bool
}

func (r *receiving) resolve(spec notifySpec) api.Receiver {
	receiver := api.Receiver{Events: spec.Events}
	switch {
	case spec.Slack.isSet():
		s := spec.Slack.value
		receiver.Slack = &api.Endpoint{URL: r.address(s.URLEnv), Secret: string(s.Secret)}
	case spec.Webhook.isSet():
		s := spec.Webhook.value
		receiver.Webhook = &api.Endpoint{URL: cmp.Or(string(s.URL), r.address(s.URLEnv)), Token: r.variable("secretEnv", s.SecretEnv), Secret: string(s.Secret)}
		if key := receiver.Webhook.Token; key != "" && !notify.IsKey(key) {
			r.fault(s.SecretEnv.at, "secretEnv: the environment variable %s holds no key in base64: make one with echo whsec_$(openssl rand -base64 32)", s.SecretEnv.value)
		}
	case spec.GitHub.isSet():
		s := spec.GitHub.value
		receiver.GitHub = r.forge(s.forgeSpec, "GITHUB_API_URL")
		receiver.GitHub.Project = cmp.Or(s.Repository, r.fallback(s.Repository, spec.GitHub.at, "repository", "GITHUB_REPOSITORY"))
	default:
		s := spec.GitLab.value
		receiver.GitLab = r.forge(s.forgeSpec, "CI_API_V4_URL")
		receiver.GitLab.Project = cmp.Or(s.Project, r.fallback(s.Project, spec.GitLab.at, "project", "CI_PROJECT_ID"))
		receiver.GitLab.Pipeline = r.pipelineOf(receiver.GitLab.Project)
	}
	return receiver
}

// pipelineOf returns the job's own pipeline, if that is of the project and the commit which get the status.
func (r *receiving) pipelineOf(project string) string {
	env := func(name string) string { value, _ := r.LookupEnv(name); return value }
	ownProject := project == env("CI_PROJECT_ID") || project == env("CI_PROJECT_PATH") || env("CI_PROJECT_ID") == ""
	if commit := env("CI_COMMIT_SHA"); ownProject && (commit == "" || cmp.Or(env("HELMFLOW_COMMIT"), commit) == commit) {
		return env("CI_PIPELINE_ID")
	}
	return ""
}

func (r *receiving) forge(s forgeSpec, urlVariable string) *api.Endpoint {
	ofCI, _ := r.LookupEnv(urlVariable)
	if s.URL == "" && strings.ContainsAny(ofCI, "@?#") { // A user, a query or a fragment may be a credential.
		r.secretive = true
	}
	return &api.Endpoint{URL: cmp.Or(string(s.URL), ofCI), Token: r.variable("tokenEnv", s.TokenEnv), Secret: string(s.Secret)}
}

// fallback reads what a CI system says, unless the file does.
func (r *receiving) fallback(written string, at position, key, variable string) string {
	if written != "" {
		return ""
	}
	return r.read(variable, at, "%s is not given, and the environment variable %s is not set: add it", key, variable)
}

func (r *receiving) variable(key string, name field[envName]) string {
	if !name.usable() {
		return ""
	}
	r.secretive = true
	return r.read(string(name.value), name.at, "%s: the environment variable %s is empty or not set: export it, or mark the receiver optional: true", key, name.value)
}

func (r *receiving) read(variable string, at position, format string, args ...any) string {
	if !r.Notifies {
		return ""
	}
	value, _ := r.LookupEnv(variable)
	if value = strings.TrimSpace(value); value == "" {
		if r.lacks = variable; !r.optional {
			r.fault(at, format, args...)
		}
	}
	return value
}

func (r *receiving) address(name field[envName]) string {
	address := r.variable("urlEnv", name)
	if address != "" && !notify.IsURL(address) {
		r.fault(name.at, "urlEnv: the environment variable %s holds no URL: set it to one that starts with https://", name.value)
	}
	return address
}

func maskReceiver(r api.Receiver) api.Receiver {
	for _, endpoint := range []**api.Endpoint{&r.Slack, &r.Webhook, &r.GitHub, &r.GitLab} {
		if e := *endpoint; e != nil {
			*endpoint = &api.Endpoint{URL: hide(e.URL), Project: e.Project, Token: hide(e.Token), Secret: e.Secret}
		}
	}
	return r
}
