package fetch_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

func TestEachKindOfCredentialIsSentAndItsLackIsPermanent(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		for _, test := range []struct {
			options testrepo.Options
			spoil   func(*api.Access)
			want    string
		}{
			{testrepo.Options{Username: "ci", Password: "hunter2"}, func(a *api.Access) { a.Password = "hunter3" }, "401"},
			{testrepo.Options{Username: "ci", Password: "hunter2"}, func(a *api.Access) { a.Username, a.Password = "", "" }, "401"},
			{testrepo.Options{Token: "hunter2"}, func(a *api.Access) { a.Token = "hunter3" }, "401"},
			{testrepo.Options{Token: "hunter2"}, func(a *api.Access) { a.Token = "hunter2\n" }, "line break"},
			{testrepo.Options{Username: "ci", Password: "hunter2", Token: "issued", TLS: true}, func(a *api.Access) { a.Password, a.Token = "hunter3", "" }, "401"},
			{testrepo.Options{TLS: true}, func(a *api.Access) { a.CA = nil }, "give the repository its CA"},
			{testrepo.Options{ClientCert: true}, func(a *api.Access) { a.Key = nil }, "client certificate"},
		} {
			repo, f := start(t, test.options), fetcher()
			publish(repo, "1.0.0")
			request := app(repo, "1.x")
			mustFetch(t, f, request)
			test.spoil(&request.Repositories[0].Access)
			require.NotContains(t, refused(t, f, request, fault.ClassPermanent, test.want).Error(), "hunter")
		}
	})
}

func TestCredentialsComeFromASecret(t *testing.T) {
	eachKind(t, func(t *testing.T, start starter) {
		repo := start(t, testrepo.Options{Username: "ci", Password: "hunter2", ClientCert: true})
		publish(repo, "1.0.0")
		data := map[string][]byte{
			"username": []byte("ci"), "password": []byte("hunter2\n"), "ca.crt": repo.Access.CA, "tls.crt": repo.Access.Cert, "tls.key": repo.Access.Key,
		}
		var readErr error
		request := app(repo, "")
		request.Repositories[0].Access = api.Access{Secret: "ci/registry"}
		request.ReadSecret = func(_ context.Context, ref string) (map[string][]byte, error) {
			require.Equal(t, "ci/registry", ref)
			return data, readErr
		}
		mustFetch(t, fetcher(), request)

		delete(data, "username")
		data[".dockerconfigjson"] = fmt.Appendf(nil, `{"auths":{%q:{"username":"ci","password":"hunter2"}}}`, repo.Host)
		mustFetch(t, fetcher(), request)

		data[".dockerconfigjson"] = []byte(`{"auths":{"` + repo.Host + `":{"auth":"aHVudGVyMg=="}}}`)
		require.NotContains(t, refused(t, fetcher(), request, fault.ClassPermanent, "not valid").Error(), "hunter")

		readErr = fault.Mark(errors.New("no leader"), fault.Treatment{Class: fault.ClassTransient})
		_ = refused(t, fetcher(), request, fault.ClassTransient, "ci/registry")
	})
}

func TestTheWorkersOwnFilesAreAFallback(t *testing.T) {
	login := testrepo.Options{Username: "ci", Password: "hunter2"}
	web, registry := testrepo.HTTP(t, login), testrepo.OCI(t, login)
	publish(web, "1.0.0")
	publish(registry, "2.0.0")
	testrepo.Write(t, testrepo.Home(t), map[string]string{
		"repositories.yaml": fmt.Sprintf("repositories: [{name: corp, url: %q, username: ci, password: hunter2}]", web.URL),
		"config.json":       fmt.Sprintf(`{"auths":{%q:{"auth":"Y2k6aHVudGVyMg=="}}}`, registry.Host),
	})
	require.Equal(t, "1.0.0", mustFetch(t, fetcher(), fetch.Request{Chart: api.Chart{Ref: "corp/app"}}).Version)
	request := app(registry, "")
	request.Repositories[0].Access = api.Access{PlainHTTP: true}
	require.Equal(t, "2.0.0", mustFetch(t, fetcher(), request).Version)
}

// storage serves an archive on another port, and notes the credentials that it is shown.
func storage(t *testing.T, archive []byte) (*testrepo.Repo, *atomic.Value) {
	t.Helper()
	repo, shown := testrepo.HTTP(t, testrepo.Options{}), new(atomic.Value)
	repo.Intercept(func(w http.ResponseWriter, r *http.Request) {
		shown.Store(r.Header.Get("Authorization") + r.Header.Get("Referer"))
		if !strings.HasSuffix(r.URL.Path, "/final") {
			http.Redirect(w, r, "/final", http.StatusFound)
			return
		}
		w.Header().Set("Content-Encoding", "gzip") // As some servers say of a .tgz.
		_, _ = w.Write(archive)
	})
	return repo, shown
}

func TestCredentialsFollowNoRedirectAndAnIndexOnlyWhenAllowed(t *testing.T) {
	testrepo.Home(t)
	other, shown := storage(t, testrepo.Pack(t, testrepo.Files("app", "1.0.0")).Archive)
	repo := testrepo.HTTP(t, testrepo.Options{Username: "ci", Password: "hunter2"})
	repo.Intercept(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".tgz") {
			http.Redirect(w, r, other.URL, http.StatusFound)
			return
		}
		_, _ = fmt.Fprintf(w, "apiVersion: v1\nentries: {app: [{version: 1.0.0, urls: [a.tgz]}, {version: 2.0.0, urls: [%q]}]}", other.URL+"/final")
	})
	for _, test := range []struct {
		version    string
		pass, want bool
	}{{"1.0.0", false, false}, {"1.0.0", true, false}, {"2.0.0", false, false}, {"2.0.0", true, true}} {
		request := app(repo, test.version)
		request.Repositories[0].PassCredentials = test.pass
		mustFetch(t, fetcher(), request)
		require.Equal(t, test.want, shown.Load() != "", "%+v", test)
	}
}

func TestErrorsHoldNoUserInfoOrQuery(t *testing.T) {
	testrepo.Home(t)
	repo, down := testrepo.HTTP(t, testrepo.Options{Username: "ci", Password: "hunter2"}), testrepo.HTTP(t, testrepo.Options{})
	publish(repo, "1.0.0")
	down.Down()
	base := "http://ci:hunter2@" + repo.Host + "/charts"
	mustFetch(t, fetcher(), fetch.Request{Chart: api.Chart{Ref: "app", Repo: base + "?sig=hunter2"}})

	redirect := func(location string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(http.StatusFound)
		}
	}
	for _, handler := range []http.HandlerFunc{
		nil, redirect(down.URL + "?sig=hunter2"), redirect("/loop?sig=hunter2"), redirect("/%zz?sig=hunter2"),
		func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "hunter2", http.StatusForbidden) },
		func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>hunter2")) },
	} {
		repo.Intercept(handler)
		for _, wanted := range []api.Chart{
			{Ref: base + "/gone.tgz?sig=hunter2"}, {Ref: "gone", Repo: base + "?sig=hunter2"}, {Ref: "http://ci:hunter2 %@" + repo.Host},
		} {
			_, err := fetcher().Fetch(t.Context(), fetch.Request{Chart: wanted})
			require.Error(t, err)
			require.NotContains(t, err.Error(), "hunter")
		}
	}
}

func TestTheLoginWithTheLongestPathIsUsed(t *testing.T) {
	repo := testrepo.OCI(t, testrepo.Options{Username: "ci", Password: "hunter2"})
	publish(repo, "1.0.0")
	const wrong, right = `{"username":"other","password":"x"}`, `{"username":"ci","password":"hunter2"}`
	config := fmt.Sprintf(`{"auths":{"%[1]s":%[2]s,"%[1]s/chart":%[2]s,"https://%[1]s/charts/":%[3]s,"%[1]s/charts/application":%[2]s}}`, repo.Host, wrong, right)
	home, request := testrepo.Home(t), app(repo, "1.0.0")
	request.ReadSecret = func(context.Context, string) (map[string][]byte, error) {
		return map[string][]byte{".dockerconfigjson": []byte(config)}, nil
	}
	for _, secret := range []string{"pull", ""} {
		request.Repositories[0].Access = api.Access{PlainHTTP: true, Secret: secret}
		for range 10 {
			mustFetch(t, fetcher(), request)
		}
		testrepo.Write(t, home, map[string]string{"config.json": config})
	}
}

func TestAHelpersTokenThatHasRunOutIsAskedForAgain(t *testing.T) {
	repo := testrepo.OCI(t, testrepo.Options{Username: "AWS", Password: "second"})
	publish(repo, "1.0.0")
	home := testrepo.Write(t, testrepo.Home(t), map[string]string{
		"config.json":            fmt.Sprintf(`{"credHelpers":{%q:"test"}}`, repo.Host),
		"docker-credential-test": "#!/bin/sh\necho '{\"Username\":\"AWS\",\"Secret\":\"second\"}'\n",
	})
	require.NoError(t, os.Chmod(filepath.Join(home, "docker-credential-test"), 0o700))
	t.Setenv("PATH", home)
	request := app(repo, "1.0.0")
	request.Repositories[0].Password = "first"
	mustFetch(t, fetcher(), request)
	request.Repositories[0].Username = "somebody"
	_ = refused(t, fetcher(), request, fault.ClassPermanent, "401")
}
