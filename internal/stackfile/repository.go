package stackfile

import (
	"cmp"
	"encoding/pem"
	"reflect"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

const maxRepositories = 2000

// repository is a declared repository, but for what the environment holds.
type repository struct {
	api.Repository
	auth authSpec
	at   position
	// again reads one that has references anew, and filling is what has come of them.
	again   func(*scope) reflect.Value
	filling *filling
}

func (l *loader) newRepository(spec repositorySpec, at position) repository {
	r := repository{Repository: api.Repository{Name: string(spec.Name), URL: string(spec.URL)}, auth: spec.Auth, at: at, again: spec.again}
	if !l.StructureOnly {
		transport := spec.transportSpec
		overlay(reflect.ValueOf(&transport).Elem(), reflect.ValueOf(r.auth.transportSpec))
		r.Access = l.transport(transport)
		r.Secret = string(r.auth.Secret)
	}
	return r
}

// repositoriesOn returns the repositories as they are for a cluster.
func (l *loader) repositoriesOn(cluster *clusterSpec) []repository {
	if l.variables == nil || l.StructureOnly {
		return l.repositories
	}
	on := &scope{loader: l, cluster: cluster}
	return convert(l.repositories, func(r repository) repository {
		if r.again == nil {
			return r
		}
		spec := r.again(on).Interface().(*repositorySpec)
		r = l.newRepository(*spec, r.at)
		r.filling = spec.filling
		l.reportMissing(r.filling)
		return r
	})
}

func (l *loader) declareRepository(spec field[repositorySpec]) {
	if len(l.repositories) == maxRepositories {
		l.fault(position{source: l.root}, "the stack has more than the limit of %d repositories: split it", maxRepositories)
		return
	}
	r := l.newRepository(spec.value, spec.at)
	i := slices.IndexFunc(l.repositories, func(other repository) bool { return other.Name == r.Name })
	if i < 0 {
		l.repositories = append(l.repositories, r)
	} else if first := l.repositories[i]; r.Name != "" && (!reflect.DeepEqual(first.Repository, r.Repository) || first.variables() != r.variables()) {
		l.fault(r.at, "repository %q is declared differently at %s: make them the same, or rename one", r.Name, first.at)
	}
}

func (r repository) variables() [3]envName {
	return [3]envName{r.auth.UsernameEnv.value, r.auth.PasswordEnv.value, r.auth.TokenEnv.value}
}

func (l *loader) transport(t transportSpec) api.Access {
	if t.CertFile.isSet() != t.KeyFile.isSet() {
		l.fault(cmp.Or(t.CertFile.at, t.KeyFile.at), "certFile and keyFile go together: add the other")
	}
	access := api.Access{
		CA:                    l.pem("caFile", t.CAFile.at, l.contentOf("caFile", t.CAFile)),
		Cert:                  l.pem("certFile", t.CertFile.at, l.contentOf("certFile", t.CertFile)),
		Key:                   l.pem("keyFile", t.KeyFile.at, l.contentOf("keyFile", t.KeyFile)),
		PlainHTTP:             t.PlainHTTP.value,
		PassCredentials:       t.PassCredentials.value,
		InsecureSkipTLSVerify: t.InsecureSkipTLSVerify.value,
	}
	if t.CA.usable() {
		access.CA = slices.Concat(l.pem("ca", t.CA.at, []byte(strings.TrimSpace(t.CA.value)+"\n")), access.CA)
	}
	return access
}

func (l *loader) pem(key string, at position, data []byte) []byte {
	if data == nil {
		return nil
	}
	text, _ := yamlfile.Normalize(data) // What is no text is no PEM either.
	if block, _ := pem.Decode(text); block == nil {
		l.fault(at, "%s: expected PEM text, which starts with -----BEGIN", key)
	}
	return text
}

func (l *loader) repositoryNames() []string {
	return convert(l.repositories, func(r repository) string { return r.Name })
}

// resolveRepositories requires credentials only for the repositories that the releases may use.
func (l *loader) resolveRepositories(repositories []repository, releases []api.Release) []api.Repository {
	if l.StructureOnly || !l.spend(len(l.repositories)*releaseEntries) {
		return nil
	}
	return convert(repositories, func(r repository) api.Repository {
		l.readLogin(&r.Access, r.auth, func() bool { return slices.ContainsFunc(releases, r.mayServe) })
		return r.Repository
	})
}

// readLogin takes credentials from the environment. One that is missing is a fault only if it is needed.
func (l *loader) readLogin(access *api.Access, auth authSpec, needed func() bool) {
	credential := func(key string, name field[envName]) string {
		if !name.usable() {
			return ""
		}
		value, _ := l.LookupEnv(string(name.value))
		if value == "" && !l.Offline && needed() {
			l.fault(name.at, "%s: the environment variable %s is empty or not set: export it", key, name.value)
		}
		return value
	}
	access.Username = credential("usernameEnv", auth.UsernameEnv)
	access.Password = credential("passwordEnv", auth.PasswordEnv)
	access.Token = credential("tokenEnv", auth.TokenEnv)
}

// mayServe counts every local chart, whose dependencies can come from anywhere.
func (r repository) mayServe(release api.Release) bool {
	chart := release.Chart
	return chart.Path != "" || strings.HasPrefix(chart.Ref, r.Name+"/") ||
		strings.HasPrefix(strings.TrimPrefix(strings.TrimSuffix(chart.Repo, "/")+"/"+chart.Ref, "/"), strings.TrimSuffix(r.URL, "/"))
}
