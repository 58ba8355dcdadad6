package stackfile

import (
	"cmp"
	"errors"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/expression"
	"github.com/helmflow/helmflow/internal/probe"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const (
	maxChecks, maxJobSize = 20, 256 << 10
	minEvery              = time.Second
)

type (
	checkURL    string
	serviceName string
)

func (s checkURL) check(decoder) error {
	parsed, err := url.Parse(string(s))
	if err == nil && parsed.User != nil {
		return errors.New("credentials stay out of the file: move them to auth")
	}
	return unless(err == nil && (parsed.Scheme == "http" || parsed.Scheme == "https") && parsed.Host != "", "is not a URL: write http://HOST/PATH or https://HOST/PATH")
}

// anyReference would reach Prometheus as it stands, where a query that matches nothing may pass.
var anyReference = regexp.MustCompile(`\$\((helmflow|vars)\.`)

func (s serviceName) check(decoder) error {
	_, err := probe.ParseService(string(s))
	return err
}

func (p prometheusSpec) check(decoder) error {
	return httpSpec{URL: p.URL, Service: p.Service}.check(decoder{})
}

func (h httpSpec) check(decoder) error {
	return unless((h.URL == "") != (h.Service == ""), "give either url or service")
}

func (s soakSpec) check(decoder) error {
	return cmp.Or(
		unless(!s.Unknowns.isSet() || s.Unknowns.value > 0, "unknowns counts the samples that lead to a pause: write 1 or more"),
		unless(len(s.Checks) <= maxChecks, "it has more than the limit of %d checks: join some queries", maxChecks))
}

// declareChecks finds the faults that a check has wherever it is used, and so also in one that no soak names.
func (l *loader) declareChecks(checks map[string]field[checkSpec]) {
	l.checks = checks
	for _, name := range slices.Sorted(maps.Keys(checks)) {
		if problem := placeName(name).check(decoder{}); problem != nil {
			l.fault(checks[name].at, "checks: %s", problem)
		}
		l.checkCheck(checks[name].at, new(checks[name].value))
	}
}

func (c *checkSpec) headers() map[string]field[string] {
	if c.Prometheus.isSet() {
		return c.Prometheus.value.Headers
	}
	return c.HTTP.value.Headers
}

func (l *loader) checkCheck(at position, c *checkSpec) {
	compile := expression.OverResponse
	if c.Prometheus.isSet() {
		compile = expression.OverResult
	}
	service, named := c.Prometheus.value.Service+c.HTTP.value.Service, ""
	for _, name := range slices.Sorted(maps.Keys(c.headers())) {
		named += c.headers()[name].value
		if err := probe.CheckHeader(name, c.headers()[name].value); err != nil {
			l.fault(c.headers()[name].at, "headers: %v", err)
		}
	}
	named += c.Prometheus.value.Query + string(c.Prometheus.value.URL+c.HTTP.value.URL) + string(service)
	switch hasAuth := c.Auth != (authSpec{}); {
	case count(c.Prometheus.isSet(), c.HTTP.isSet(), c.Job.isSet()) != 1:
		l.fault(at, "a check has exactly one of prometheus, http and job")
	case c.Job.isSet() && (c.Pass.isSet() || c.Every.isSet() || hasAuth):
		l.fault(at, "a job runs once and passes if it completes: remove pass, every and auth")
	case c.Prometheus.isSet() && !c.Pass.isSet():
		l.fault(at, "a prometheus check needs pass, such as: result < 0.01")
	case service != "" && hasAuth:
		l.fault(at, "auth: a service is reached through the apiserver, with the cluster's credentials: remove auth, or give a url")
	case c.Auth.PlainHTTP.isSet() || c.Auth.PassCredentials.isSet():
		l.fault(at, "auth: plainHttp and passCredentials are for repositories: remove them")
	case l.variables == nil && anyReference.MatchString(named):
		l.fault(at, "the check refers to a variable, and none is replaced in a stack without vars: add vars: {} at the top")
	case c.Every.usable() && time.Duration(c.Every.value) < minEvery:
		l.fault(c.Every.at, "every: write %s or more", minEvery)
	case c.Pass.usable():
		if _, err := compile(c.Pass.value); err != nil {
			l.fault(c.Pass.at, "pass: %v", err)
		}
	}
}

// soak resolves one for a release or a cluster. Unless it is to run, it has no checks, and nothing is read for it.
func (l *loader) soak(spec field[soakSpec], at *scope, runs bool) *api.Soak {
	if !spec.isSet() {
		return nil
	}
	soak := &api.Soak{For: api.Duration(spec.value.For), Failures: spec.value.Failures, Unknowns: spec.value.Unknowns.value}
	runs = runs && !l.StructureOnly && !l.ChartsOnly && l.spend(len(spec.value.Checks)*releaseEntries)
	for i, name := range spec.value.Checks {
		switch declared, known := l.checks[name.value]; {
		case !name.usable():
		case !known:
			l.fault(name.at, "checks: there is no check %q: %s", name.value, l.suggest(name.value, slices.Sorted(maps.Keys(l.checks)), "declare it under the top-level checks"))
		case slices.ContainsFunc(spec.value.Checks[:i], func(other field[string]) bool { return other.value == name.value }):
			l.fault(name.at, "checks: %q is listed twice: remove one", name.value)
		case runs:
			soak.Checks = append(soak.Checks, l.resolveCheck(name.value, declared, at))
		}
	}
	return soak
}

func (l *loader) resolveCheck(name string, declared field[checkSpec], at *scope) api.Check {
	c := &declared.value
	if c.again != nil {
		c = c.again(at).Interface().(*checkSpec)
		l.reportMissing(c.filling)
		l.checkCheck(declared.at, c)
	}
	check := api.Check{Name: name, Pass: c.Pass.value, Every: api.Duration(c.Every.value), Access: l.transport(c.Auth.transportSpec)}
	check.Access.Secret = string(c.Auth.Secret)
	l.readLogin(&check.Access, c.Auth, func() bool { return true })
	if len(c.headers()) > 0 {
		check.Headers = map[string]string{}
	}
	for name, value := range c.headers() {
		check.Headers[name] = value.value
	}
	switch p := c.Prometheus.value; {
	case c.Prometheus.isSet():
		check.Prometheus = &api.PrometheusCheck{URL: string(p.URL), Service: string(p.Service), Query: p.Query}
	case c.HTTP.isSet():
		check.HTTP = &api.HTTPCheck{URL: string(c.HTTP.value.URL), Service: string(c.HTTP.value.Service)}
	default:
		check.Job = l.readJob(c.Job, at)
	}
	return check
}

func (l *loader) readJob(path field[string], at *scope) string {
	data, file := l.contentOf("job", path), &source{name: path.at.path(path.value)}
	if data == nil {
		return ""
	}
	text, err := yamlfile.Normalize(data)
	roots, parseErr := yamlfile.Documents(text)
	switch err = cmp.Or(err, parseErr); {
	case err != nil:
		l.fault(path.at, "job: in %s, %v", file.name, err)
	case len(text) > maxJobSize:
		l.fault(path.at, "job: %s is larger than the limit of %d KiB: move its data into a ConfigMap", file.name, maxJobSize>>10)
	case len(roots) != 1 || yamlfile.Text(roots[0], "apiVersion") != "batch/v1" || yamlfile.Text(roots[0], "kind") != "Job" || yamlfile.Get(roots[0], "spec") == nil:
		l.fault(path.at, "job: %s must hold one batch/v1 Job with its spec, and nothing else: deploy other objects with a release", file.name)
	case at != nil:
		r := reader{scope: at, filling: &filling{}}
		if filled := r.filler(file).Documents(roots); filled != nil {
			text = filled
		}
		l.reportMissing(r.filling)
	}
	return string(text)
}

// waveSoak resolves the environment's soak for one of its clusters.
func (l *loader) waveSoak(rollout *rolloutSpec, cluster *clusterSpec) *api.Soak {
	var at *scope
	if l.variables != nil {
		at = &scope{loader: l, cluster: cluster}
	}
	spec := rollout.in(at).Soak
	l.reportMissing(spec.filling)
	return l.soak(spec, at, true)
}

func maskSoak(soak *api.Soak) *api.Soak {
	if soak == nil {
		return nil
	}
	masked := *soak
	masked.Checks = convert(soak.Checks, func(c api.Check) api.Check {
		c.Access, c.Job = maskRepository(api.Repository{Access: c.Access}).Access, hide(c.Job)
		c.Headers = maps.Clone(c.Headers)
		for name, value := range c.Headers {
			c.Headers[name] = hide(value)
		}
		if c.HTTP != nil {
			c.HTTP = &api.HTTPCheck{URL: withoutQuery(c.HTTP.URL), Service: withoutQuery(c.HTTP.Service)}
		} else if p := c.Prometheus; p != nil {
			c.Prometheus = &api.PrometheusCheck{URL: withoutQuery(p.URL), Service: withoutQuery(p.Service), Query: p.Query}
		}
		return c
	})
	return &masked
}
