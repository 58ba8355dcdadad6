// Package server runs a Temporal server on SQLite, and its Web UI, inside
// the process. It is most of the binary's size, so only main imports it.
package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/temporal"

	"github.com/helmflow/helmflow/internal/local/statedir"
	"github.com/helmflow/helmflow/internal/patches/database"
)

// lastReplies is the time that a drained server gives its last replies to reach other commands.
const lastReplies = 30 * time.Millisecond

type host struct {
	log      *serverLog
	store    *store
	network  *network
	temporal *temporal.ServerFx
	ui       *http.Server
	gate     gate
}

// Start is the statedir.Server. It opens no port besides the two that it is given.
func Start(config statedir.ServerConfig) (statedir.Host, error) {
	log, err := openLog(filepath.Join(config.Dir, "server.log"))
	if err != nil {
		return nil, err
	}
	h := &host{log: log, network: newNetwork(config)}
	h.gate.health = newHealth(config.Dir, log.die)
	log.damaged = h.Damaged()
	if h.store, err = openDatabase(filepath.Join(config.Dir, databaseFile), h.gate.health, log); err != nil {
		return nil, errors.Join(err, log.Close())
	}
	// A fatal message can end the goroutine that starts Temporal.
	var starting sync.WaitGroup
	err = errFatal
	starting.Go(func() { err = h.startTemporal() })
	if starting.Wait(); err != nil {
		return nil, errors.Join(fmt.Errorf("%w (see %s)", err, log.file.Filename), h.release())
	}
	h.ui = serveUI(h.network, log)
	return h, nil
}

func (h *host) Damaged() <-chan struct{} { return h.gate.health.damaged }

func (h *host) startTemporal() (err error) {
	h.temporal, err = temporal.NewServerFx(serverModule(h.network),
		temporal.WithConfig(staticConfig(h.store.config)),
		temporal.WithDynamicConfigClient(settings()),
		temporal.ForServices(serviceNames()),
		temporal.WithStaticHosts(staticHosts()),
		temporal.WithLogger(h.log),
		temporal.WithChainedFrontendGrpcInterceptors(h.gate.intercept),
		temporal.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
	)
	if err != nil {
		return err
	}
	return h.temporal.Start()
}

func (h *host) Flush(ctx context.Context) error {
	_, err := database.AwaitQueues(ctx, h.store.DB)
	return err
}

func (h *host) Drain(ctx context.Context) error {
	err := h.gate.close(ctx)
	// One task can make another, as when it starts a child.
	for waited := true; waited && err == nil; {
		waited, err = database.AwaitQueues(ctx, h.store.DB)
	}
	if h.network.hasClients() {
		time.Sleep(lastReplies)
	}
	return err
}

func (h *host) Stop() error {
	h.log.stopping.Store(true)
	uiErr := h.ui.Close()
	// Temporal would wait for the long polls of other commands, which should
	// rather be looking for the next host.
	h.network.disconnectClients()
	return errors.Join(uiErr, h.temporal.Stop(), h.release())
}

func (h *host) release() error {
	h.log.stopping.Store(true)
	h.gate.health.Committed() // Nothing waits for the disk any more.
	h.network.close()
	return errors.Join(h.store.Close(), h.log.Close())
}
