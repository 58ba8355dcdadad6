package harness

import (
	"errors"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/helmflow/helmflow/internal/local/statedir"
)

// LocalTemporal keeps the state directory's server up until the test ends, and returns a client of it.
func (e *Env) LocalTemporal() client.Client {
	e.T.Helper()
	e.Start("ui").Await("Web UI")
	var path string
	for _, variable := range e.Vars {
		if value, ok := strings.CutPrefix(variable, "HELMFLOW_STATE_DIR="); ok {
			path = value
		}
	}
	dir, err := statedir.Open(path)
	e.Check(err)
	connection, err := dir.Connect(e.T.Context(), statedir.ConnectOptions{Server: func(statedir.ServerConfig) (statedir.Host, error) {
		return nil, errors.New("a test hosts no server")
	}})
	e.Check(err)
	e.T.Cleanup(connection.Close)
	return connection.Client
}
