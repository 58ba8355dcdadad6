package server

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

func frontendAddress(t *testing.T, path string) string {
	t.Helper()
	var endpoint struct{ Port int }
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(path, "endpoint.json")))(t), &endpoint))
	return fmt.Sprint("127.0.0.1:", endpoint.Port)
}

func TestOnlyTheDirectorysCertificateOpensTheFrontend(t *testing.T) {
	path, otherPath := t.TempDir(), t.TempDir()
	here(t, path)
	finish(t, "empty", otherPath)
	presenting := func(paths ...string) credentials.TransportCredentials {
		// It is the server's check of the client that is under test.
		config := &tls.Config{InsecureSkipVerify: true}
		for _, path := range paths {
			file := filepath.Join(path, "tls.pem")
			config.Certificates = append(config.Certificates, must(tls.LoadX509KeyPair(file, file))(t))
		}
		return credentials.NewTLS(config)
	}
	for name, creds := range map[string]credentials.TransportCredentials{
		"its own": presenting(path), "another directory's": presenting(otherPath), "none": presenting(), "no TLS": insecure.NewCredentials(),
	} {
		conn := must(grpc.NewClient(frontendAddress(t, path), grpc.WithTransportCredentials(creds)))(t)
		_, err := workflowservice.NewWorkflowServiceClient(conn).ListNamespaces(t.Context(), &workflowservice.ListNamespacesRequest{})
		if (err == nil) != (name == "its own") {
			t.Errorf("certificate %q: %v", name, err)
		}
		check(t, conn.Close())
	}
}

func TestNothingInTheDirectoryIsOpenToOthers(t *testing.T) {
	path := t.TempDir()
	hold(t, path)
	check(t, filepath.WalkDir(path, func(name string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info())(t).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s is %s", name, mode)
		}
		return err
	}))
}

type reply struct {
	status int
	header http.Header
	body   string
}

func request(ctx context.Context, t *testing.T, method, address string, header ...string) reply {
	t.Helper()
	r := must(http.NewRequestWithContext(ctx, method, address, strings.NewReader("{}")))(t)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	r.Host = r.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(r)
	check(t, err)
	defer func() { check(t, response.Body.Close()) }()
	return reply{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body))(t))}
}

func TestTheWebUIServesOnlyItsOwnPagesUnderTheSecretPrefix(t *testing.T) {
	ctx, c := t.Context(), here(t, t.TempDir())
	run := must(c.start(ctx, "release/a/b", "await"))(t)
	ui := must(url.Parse(c.UIURL()))(t)
	root, secret := "http://"+ui.Host, ui.Path[1:]
	const signal = "/api/v1/namespaces/default/workflows/release%2Fa%2Fb/signal/cancel"

	for _, refused := range [][]string{
		{"GET", root + "/"},
		{"GET", root + "/api/v1/namespaces"},
		{"GET", root + "/_app/version.json"},
		{"GET", c.UIURL() + "x/api/v1/namespaces"},
		{"GET", root + "/" + secret[1:] + "/api/v1/namespaces"},
		{"POST", root + signal},
		{"GET", c.UIURL() + "/api/v1/namespaces", "Host", "rebound.example:" + ui.Port()},
		{"POST", c.UIURL() + signal, "Origin", "http://127.0.0.1:1"},
		{"POST", c.UIURL() + signal, "Sec-Fetch-Site", "same-site"},
	} {
		got := request(ctx, t, refused[0], refused[1], refused[2:]...)
		if got.status != http.StatusNotFound && got.status != http.StatusForbidden || strings.Contains(fmt.Sprint(got), secret) {
			t.Errorf("%q got %v", refused, got)
		}
	}
	if status := c.status(t, run.GetID()); status != enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		t.Fatalf("the workflow is %s", status)
	}

	if got := request(ctx, t, "GET", c.UIURL()); got.header.Get("Location") != ui.Path+"/" {
		t.Errorf("the bare link got %v", got)
	}
	page := request(ctx, t, "GET", c.UIURL()+"/namespaces/default/workflows")
	if page.header.Get("Referrer-Policy") != "no-referrer" || page.header.Get("Set-Cookie") != "" ||
		!strings.HasPrefix(page.header.Get("Content-Security-Policy"), "default-src 'self'; script-src 'self' 'sha256-") {
		t.Errorf("the page's headers are %v", page.header)
	}
	script := regexp.MustCompile(`import\("([^"]+)"\)`).FindStringSubmatch(page.body)
	if script == nil || !strings.Contains(page.body, `base: "`+ui.Path+`"`) {
		t.Fatalf("the page is %s", page.body)
	}
	if got := request(ctx, t, "GET", root+script[1]); !strings.Contains(got.header.Get("Content-Type"), "javascript") {
		t.Errorf("%s got %v", script[1], got)
	}
	if got := request(ctx, t, "POST", c.UIURL()+signal, "Origin", root, "Sec-Fetch-Site", "same-origin"); got.status != http.StatusOK {
		t.Fatalf("the signal got %v", got)
	}
	check(t, run.Get(ctx, nil))
}
