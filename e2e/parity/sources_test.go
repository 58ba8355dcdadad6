package parity_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

const password = "correct-horse"

// tlsFlags writes a server's certificates to files, and returns the flags that name them.
func tlsFlags(e *harness.Env, repo *testrepo.Repo) (flags []string) {
	for name, content := range map[string][]byte{"ca": repo.Access.CA, "cert": repo.Access.Cert, "key": repo.Access.Key} {
		if content != nil {
			e.Write(name+".pem", string(content))
			flags = append(flags, "--"+name+"-file", name+".pem")
		}
	}
	return flags
}

func publish(repo *testrepo.Repo, versions ...string) (last *testrepo.Chart) {
	for _, version := range versions {
		last = repo.Publish(testrepo.Files("c", version))
	}
	return last
}

func TestARepositoryGivesTheChartThatItGivesHelm(t *testing.T) {
	w := newTwin(t)
	repo := testrepo.HTTP(t, testrepo.Options{Username: "ci", Password: password, ClientCert: true})
	publish(repo, "1.9.0", "1.10.0", "2.0.0", "3.0.0-rc.1")
	access := append(tlsFlags(w.Env, repo), "--username", "ci", "--password", password)
	w.fails("c", "--repo", repo.URL).Says("certificate")
	w.fails(append([]string{"c", "--repo", repo.URL, "--username", "ci", "--password", "wrong-horse"}, tlsFlags(w.Env, repo)...)...).Says("401").NeverSays("wrong-horse")
	w.upgrade(append([]string{"c", "--repo", repo.URL, "--version", "1.x"}, access...)...)
	equal(t, "version", data(w.Env, "r-c")["version"], "1.10.0")
	w.Helm(append([]string{"repo", "add", "corp", repo.URL}, access...)...)
	w.upgrade("corp/c")
	w.upgrade("corp/c", "--devel")
	equal(t, "version", data(w.Env, "r-c")["version"], "3.0.0-rc.1")
}

func TestARegistryGivesTheChartThatItGivesHelm(t *testing.T) {
	w := newTwin(t)
	repo := testrepo.OCI(t, testrepo.Options{Username: "ci", Password: password, Token: "ticket", TLS: true})
	first := publish(repo, "1.0.0")
	publish(repo, "1.1.0+build", "2.0.0")
	ca := tlsFlags(w.Env, repo)
	w.fails(append([]string{repo.URL + "/c"}, ca...)...)
	w.upgrade(append([]string{repo.URL + "/c", "--version", "^1", "--username", "ci", "--password", password}, ca...)...)
	equal(t, "version", data(w.Env, "r-c")["version"], "1.1.0+build")
	w.Helm(append([]string{"registry", "login", repo.Host, "--username", "ci", "--password", password}, ca...)...)
	w.upgrade(append([]string{repo.URL + "/c@" + first.ManifestDigest}, ca...)...)
	w.upgrade(repo.URL+"/c", "--insecure-skip-tls-verify")
	open := testrepo.OCI(t, testrepo.Options{})
	publish(open, "4.0.0")
	w.upgrade(open.URL+"/c:4.0.0", "--plain-http")
}

func TestVerifyAdmitsOnlyWhatTheKeyringSigned(t *testing.T) {
	e := alone(t)
	repo, chart := testrepo.HTTP(t, testrepo.Options{}), testrepo.Pack(t, testrepo.Files("c", "1.0.0"))
	provenance, keyring := testrepo.Sign(t, chart)
	_, otherKeyring := testrepo.Sign(t, chart)
	repo.Add(chart, provenance)
	e.Write("right.gpg", string(keyring))
	e.Write("wrong.gpg", string(otherKeyring))
	e.Run("upgrade", "--install", "r", "c", "--repo", repo.URL, "--verify", "--keyring", "wrong.gpg").Exits(1)
	e.Run("upgrade", "--install", "r", "./app", "--verify", "--keyring", "right.gpg").Exits(2)
	equal(t, "history", e.History("r"), "")
	e.Must("upgrade", "--install", "r", "c", "--repo", repo.URL, "--verify", "--keyring", "right.gpg")
	e.WantHistory("r", "1:deployed")
}

func TestDependenciesAreBuiltOutsideTheCheckout(t *testing.T) {
	e := alone(t)
	repo := testrepo.HTTP(t, testrepo.Options{})
	publish(repo, "1.0.0")
	e.Write("top/Chart.yaml", "apiVersion: v2\nname: top\nversion: 1.0.0\ndependencies: [{name: c, version: 1.x, repository: '"+repo.URL+"'}]\n")
	e.Helm("dependency", "update", "top")
	built := filepath.Join(e.Dir, "top", "charts")
	e.Check(os.RemoveAll(built))
	publish(repo, "1.1.0")
	e.Tool("helm3", "upgrade", "--install", "r", "./top").Exits(1).Says("missing in charts/")
	e.Must("upgrade", "--install", "r", "./top")
	equal(t, "the locked version", data(e, "r-c")["version"], "1.0.0")
	e.Must("upgrade", "r", "./top", "--dependency-update")
	equal(t, "the newest version", data(e, "r-c")["version"], "1.1.0")
	if _, err := os.Stat(built); !os.IsNotExist(err) {
		t.Errorf("charts/ is back: %v", err)
	}
}

func TestADependencyIsFetchedBesideALocalNamesakeAndWithTheCommandsFlags(t *testing.T) {
	e := alone(t)
	registry := testrepo.OCI(t, testrepo.Options{})
	publish(registry, "1.0.0")
	testrepo.Write(t, filepath.Join(e.Dir, "fork"), testrepo.Files("c", "1.5.0"))
	e.Write("top/Chart.yaml", `{apiVersion: v2, name: top, version: 1.0.0, dependencies: [
  {name: c, alias: fork, version: 1.5.0, repository: "file://../fork"}, {name: c, version: 1.0.x, repository: "`+registry.URL+`"}]}`)
	e.Must("upgrade", "--install", "r", "./top", "--plain-http")
	equal(t, "the registry's version", data(e, "r-c")["version"], "1.0.0")
	equal(t, "the local version", data(e, "r-fork")["version"], "1.5.0")
}

func TestADigestPinsTheArchive(t *testing.T) {
	e := alone(t)
	repo := testrepo.HTTP(t, testrepo.Options{Username: "ci", Password: password})
	chart := publish(repo, "1.0.0")
	e.Kubectl("create", "secret", "generic", "login", "--from-literal=username=ci", "--from-literal=password="+password)
	e.Stack(fmt.Sprintf(`repositories: [{name: corp, url: %q, auth: {secret: login}}]
releases:
  - {name: right, chart: corp/c, digest: %q}
  - {name: wrong, chart: corp/c, digest: "sha256:%s"}`, repo.URL, chart.Digest, strings.Repeat("0", 64)))
	e.Run("deploy", "-o", "json").Exits(1).Phases("right:deployed wrong:failed").Says("not the pinned").NeverSays(password)
}
