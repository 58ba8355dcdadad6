package statedir

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/helmflow/helmflow/internal/tuning"
)

const (
	// connectTimeout is reached only if the host's process is stopped or starved.
	connectTimeout = time.Minute
	// slowConnect is far more than a host takes to start.
	slowConnect  = 5 * time.Second
	hostPoll     = 25 * time.Millisecond
	hostRetry    = time.Second
	flushTimeout = time.Second
)

// ConnectOptions configure Connect.
type ConnectOptions struct {
	// Server is called whenever it falls to this command to host.
	Server Server
	// UIPort is the Web UI's port, if this command hosts and the port is free.
	// Zero means the port of the last host.
	UIPort int
	// Logger also receives the Temporal client's messages. Nil discards them.
	Logger *slog.Logger
	// Say is told what the user should know of a long wait. It may be nil.
	Say func(string)
}

// Connection reaches the directory's Temporal server, whichever command hosts it.
type Connection struct {
	// Client's calls wait, up to their deadlines, while the host changes.
	Client client.Client

	dir      *Dir
	options  ConnectOptions
	tls      *tls.Config
	hostLock *flock.Flock
	host     atomic.Pointer[Host]

	// damage is the DamageNote as Wiped last saw it.
	damage string

	cancel     context.CancelFunc
	background sync.WaitGroup
	closing    sync.Once
	released   chan struct{}
}

// Connect hosts the directory's server unless another command does, and takes
// over when that one goes. Until Close it also reaps dead sessions' workflows.
// The context bounds only the connecting.
func (d *Dir) Connect(ctx context.Context, options ConnectOptions) (*Connection, error) {
	c, err := d.connect(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("state directory %s: %w", d.path, err)
	}
	return c, nil
}

func (d *Dir) connect(ctx context.Context, options ConnectOptions) (*Connection, error) {
	if options.Server == nil {
		return nil, errors.New("this program has no embedded Temporal server: set TEMPORAL_ADDRESS")
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	tlsConfig, err := d.tlsConfig()
	if err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &Connection{dir: d, options: options, tls: tlsConfig, hostLock: flock.New(d.join(hostLockFile)), cancel: cancel, released: make(chan struct{})}

	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	if err = c.tryHosting(); err != nil {
		cancel()
		return nil, err
	}
	c.Wiped()
	c.background.Go(func() { c.keepHosted(life, giveUp) })
	if options.Say != nil && !c.Hosting() {
		defer time.AfterFunc(slowConnect, func() {
			options.Say("Waiting for the helmflow command that hosts Temporal in " + d.path + "; if it is suspended, resume it with fg or end it")
		}).Stop()
	}
	// The SDK does not repeat its first call, which a host that is just leaving cuts off.
	for giveUpAt := time.Now().Add(connectTimeout); ; {
		c.Client, err = c.dial(ctx)
		if _, cut := errors.AsType[*serviceerror.Unavailable](err); !cut || time.Now().After(giveUpAt) || !sleep(ctx, hostPoll) {
			break
		}
	}
	if err != nil {
		cancel()
		go c.release()
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("the command that hosts Temporal does not answer (is it suspended?): %w", err))
	}
	c.background.Go(func() { c.keepReaping(life) })
	return c, nil
}

// keepHosted takes over from another host, and from this command's own if its database is damaged.
func (c *Connection) keepHosted(ctx context.Context, failed func(error)) {
	for c.standBy(ctx, failed); ctx.Err() == nil; c.standBy(ctx, failed) {
		select {
		case <-ctx.Done():
		case <-(*c.host.Load()).Damaged():
			c.stopHosting()
		}
	}
}

// Wiped reports whether the database has been found damaged since the last call. All runs are gone then.
func (c *Connection) Wiped() bool {
	note, _ := os.ReadFile(c.dir.join(serverDir, DamageNote)) // There is none until then.
	before := c.damage
	c.damage = string(note)
	return c.damage != before
}

// standBy returns when this command hosts, or is closed.
func (c *Connection) standBy(ctx context.Context, failed func(error)) {
	for pause := hostPoll; !c.Hosting() && sleep(ctx, pause); {
		if err := c.tryHosting(); err != nil {
			c.options.Logger.Warn("cannot take over hosting Temporal", "error", err)
			failed(err)
			pause = hostRetry
		}
	}
}

// tryHosting starts the server unless another command holds the host lock.
func (c *Connection) tryHosting() error {
	if locked, err := c.hostLock.TryLock(); !locked {
		return err
	}
	host, err := c.dir.startHost(c.options, c.tls)
	if err != nil {
		host, err = c.dir.startHost(c.options, c.tls) // It may have come upon damage, which this start replaces.
	}
	if err != nil {
		return errors.Join(err, c.hostLock.Unlock())
	}
	c.host.Store(&host)
	return nil
}

func (c *Connection) dial(ctx context.Context) (client.Client, error) {
	return client.DialContext(ctx, client.Options{
		HostPort:                "passthrough:///" + serverName,
		Namespace:               Namespace,
		Logger:                  sdklog.NewStructuredLogger(c.options.Logger),
		WorkerHeartbeatInterval: -1,
		ConnectionOptions: client.ConnectionOptions{
			TLS:                  c.tls,
			GetSystemInfoTimeout: connectTimeout,
			GrpcCompression:      &client.GrpcCompressionNone{},
			DialOptions: []grpc.DialOption{
				grpc.WithContextDialer(c.dir.dialHost),
				tuning.PatientHeartbeats(),
				grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
				grpc.WithConnectParams(grpc.ConnectParams{
					Backoff:           backoff.Config{BaseDelay: 5 * time.Millisecond, Multiplier: 1.5, MaxDelay: 50 * time.Millisecond},
					MinConnectTimeout: 5 * time.Second,
				}),
			},
		},
	})
}

// dialHost reads the endpoint each time, since a new host may have another port.
func (d *Dir) dialHost(ctx context.Context, _ string) (net.Conn, error) {
	e, err := d.readEndpoint()
	if err != nil {
		return nil, err
	}
	return new(net.Dialer).DialContext(ctx, "tcp4", loopback(e.Port))
}

// UIURL is the address of the Web UI, without a closing slash. It holds the
// secret that grants access, and changes with the host. It is empty if unknown.
func (c *Connection) UIURL() string {
	e, err := c.dir.readEndpoint()
	if err != nil {
		return ""
	}
	return "http://" + loopback(e.UIPort) + e.UIPrefix
}

// Hosting reports whether the server runs in this process.
func (c *Connection) Hosting() bool { return c.host.Load() != nil }

// Close lets a hosted server finish its bookkeeping, which takes milliseconds,
// and then stops it in the background. The process may exit at once.
func (c *Connection) Close() {
	c.closing.Do(func() {
		c.cancel()
		c.Client.Close()
		// What is not finished in time is kept, and done by the next host.
		_ = c.askHost(context.Background(), Host.Drain)
		go c.release()
	})
}

// Released is closed once, after Close, nothing uses the directory any more.
func (c *Connection) Released() <-chan struct{} { return c.released }

// askHost does nothing unless this command hosts.
func (c *Connection) askHost(ctx context.Context, wait func(Host, context.Context) error) error {
	host := c.host.Load()
	if host == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	return wait(*host, ctx)
}

// release keeps the host lock until the server has stopped, because two
// servers on one database would keep stealing its shard from each other.
func (c *Connection) release() {
	defer close(c.released)
	c.background.Wait()
	c.stopHosting()
}

func (c *Connection) stopHosting() {
	var err error
	if host := c.host.Swap(nil); host != nil {
		err = (*host).Stop()
	}
	if err := errors.Join(err, c.hostLock.Unlock()); err != nil {
		c.options.Logger.Debug("stop hosting Temporal", "error", err)
	}
}

func sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
