package server

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"regexp"

	"github.com/labstack/echo/v4"
	"github.com/temporalio/ui-server/v2/server/api"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/route"
	"github.com/temporalio/ui-server/v2/ui"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"

	"github.com/helmflow/helmflow/internal/local/statedir"
)

// newUI assembles Temporal's Web UI, for requests whose prefix has been cut off.
// Its own server would bring cookies, a release check and warnings on the terminal.
func newUI(prefix string, frontend *grpc.ClientConn, log *serverLog) (http.Handler, error) {
	settings, err := uiconfig.NewConfigProviderWithRefresh(&uiconfig.Config{
		DefaultNamespace: statedir.Namespace,
		DisableNewsFetch: true,
		// A reset would wake an old run with stale input.
		WorkflowResetDisabled: true,
		// These need the worker service.
		BatchActionsDisabled: true,
	})
	if err != nil {
		return nil, err
	}
	assets, err := ui.Assets()
	if err == nil {
		assets, err = fs.Sub(assets, "local")
	}
	if err != nil {
		return nil, err
	}
	page, policy, err := indexPage(assets, prefix)
	if err != nil {
		return nil, err
	}

	e := echo.New()
	e.Logger.SetOutput(log)
	e.GET("/api/v1/settings", api.GetSettings(settings))
	e.GET("/api/v1"+api.WorkflowRawHistoryUrl, api.WorkflowRawHistoryHandler(workflowservice.NewWorkflowServiceClient(frontend)))
	e.Any("/api/v1/*", api.TemporalAPIHandler(settings, nil, frontend))
	route.SetRenderRoute(e, "/")
	if err := route.SetUIRoutes(e, "", assets, settings); err != nil {
		return nil, err
	}
	// This replaces the page that was just registered, which has no prefix and a lax policy.
	e.GET("/*", func(c echo.Context) error {
		c.Response().Header().Set("Content-Security-Policy", policy)
		c.Response().Header().Set("Cache-Control", "no-store")
		return c.HTMLBlob(http.StatusOK, page)
	})
	return e, nil
}

var (
	policyTag    = regexp.MustCompile(`(?i)<meta http-equiv="content-security-policy"[^>]*>`)
	inlineScript = regexp.MustCompile(`(?s)<script>(.*?)</script>`)
)

// indexPage moves the UI's page under the prefix. That changes its one inline
// script, so the content security policy is made anew.
func indexPage(assets fs.FS, prefix string) (page []byte, policy string, err error) {
	if page, err = fs.ReadFile(assets, "index.html"); err != nil {
		return nil, "", err
	}
	page = policyTag.ReplaceAll(page, nil)
	page = bytes.ReplaceAll(page, []byte(`base: ""`), []byte(`base: "`+prefix+`"`))
	page = bytes.ReplaceAll(page, []byte(`"/_app/`), []byte(`"`+prefix+`/_app/`))
	scripts := "'self'"
	for _, script := range inlineScript.FindAllSubmatch(page, -1) {
		sum := sha256.Sum256(script[1])
		scripts += fmt.Sprintf(" 'sha256-%s'", base64.StdEncoding.EncodeToString(sum[:]))
	}
	return page, "default-src 'self'; script-src " + scripts + "; style-src 'self' 'unsafe-inline'; img-src 'self' data:; font-src 'self' data:; " +
		"object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'", nil
}
