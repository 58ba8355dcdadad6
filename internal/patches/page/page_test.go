package page

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/require"
	"github.com/temporalio/ui-server/v2/server/config"
	"github.com/temporalio/ui-server/v2/server/route"
	"github.com/temporalio/ui-server/v2/ui"
)

func TestThePageIsTemporalsOwnForAPublicPathWhichStillLacksAPolicy(t *testing.T) {
	assets, err := ui.Assets()
	require.NoError(t, err)
	assets, err = fs.Sub(assets, "local")
	require.NoError(t, err)
	settings, err := config.NewConfigProviderWithRefresh(&config.Config{})
	require.NoError(t, err)
	e, theirs := echo.New(), httptest.NewRecorder()
	require.NoError(t, route.SetUIRoutes(e, "/secret", assets, settings))
	e.ServeHTTP(theirs, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/secret/", nil))
	require.NotContains(t, theirs.Header().Get("Content-Security-Policy")+theirs.Body.String(), "script-src", "the public path has a policy now: use it, and remove this patch")

	page, policy, err := Index(assets, "/secret")
	require.NoError(t, err)
	require.Equal(t, theirs.Body.String(), string(page))
	require.Contains(t, string(page), `base: "/secret"`)
	require.Equal(t, strings.Count(string(page), "<script"), strings.Count(policy, "'sha256-"), "the policy would block a script")
}
