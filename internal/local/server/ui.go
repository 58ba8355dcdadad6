package server

import (
	"io/fs"
	"net/http"

	"github.com/labstack/echo/v4"
	"github.com/temporalio/ui-server/v2/server/api"
	uiconfig "github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/route"
	"github.com/temporalio/ui-server/v2/ui"
	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"

	"github.com/helmflow/helmflow/internal/local/statedir"
	"github.com/helmflow/helmflow/internal/patches/page"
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
	index, policy, err := page.Index(assets, prefix)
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
		return c.HTMLBlob(http.StatusOK, index)
	})
	return e, nil
}
