package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"

	"go.temporal.io/server/common"
	"go.temporal.io/server/common/log"
	"go.temporal.io/server/common/metrics"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/test/bufconn"

	"github.com/helmflow/helmflow/internal/local/statedir"
)

const (
	pipeSize = 256 << 10
	// streamWorkers keep their grown stacks between calls. Long polls beyond
	// that number get goroutines of their own.
	streamWorkers = 64
	// window is fixed, which spares gRPC a ping to measure the link after each message.
	window = 1 << 20
)

// network connects the services. The frontend has the only port, behind mutual
// TLS. History and matching are reached through memory, so that they have no
// port to protect, and no other program can take one from under them.
type network struct {
	config   statedir.ServerConfig
	frontend *severable
	pipes    map[primitives.ServiceName]*bufconn.Listener

	mu    sync.Mutex
	conns []*grpc.ClientConn
}

func newNetwork(config statedir.ServerConfig) *network {
	return &network{
		config:   config,
		frontend: &severable{Listener: config.Frontend, open: map[net.Conn]struct{}{}},
		pipes: map[primitives.ServiceName]*bufconn.Listener{
			primitives.HistoryService:  bufconn.Listen(pipeSize),
			primitives.MatchingService: bufconn.Listen(pipeSize),
		},
	}
}

func (n *network) dial(service primitives.ServiceName, options ...grpc.DialOption) *grpc.ClientConn {
	target, tlsConfig := n.frontend.Addr().String(), n.config.TLS
	options = append(options, grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	if pipe := n.pipes[service]; pipe != nil {
		target, tlsConfig = string(service), nil
		options = append(options, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return pipe.DialContext(ctx) }))
	}
	conn, err := rpc.Dial("passthrough:///"+target, tlsConfig, log.NewNoopLogger(), metrics.NoopMetricsHandler, options...)
	if err != nil {
		panic(err) // Nothing connects yet: only a malformed option fails.
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.conns = append(n.conns, conn)
	return conn
}

func (n *network) hasClients() bool {
	n.frontend.mu.Lock()
	defer n.frontend.mu.Unlock()
	return len(n.frontend.open) > 0
}

func (n *network) disconnectClients() { n.frontend.sever() }

func (n *network) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	// Temporal has closed some of these already.
	for _, conn := range n.conns {
		_ = conn.Close()
	}
	for _, pipe := range n.pipes {
		_ = pipe.Close()
	}
	_ = n.frontend.Close()
}

// rpcFactory is the network as one service sees it.
type rpcFactory struct {
	*network
	service primitives.ServiceName
}

func (f rpcFactory) GetGRPCListener() net.Listener {
	if pipe := f.pipes[f.service]; pipe != nil {
		return pipe
	}
	return f.frontend
}

func (f rpcFactory) GetFrontendGRPCServerOptions() ([]grpc.ServerOption, error) {
	return append(serverOptions(), grpc.Creds(credentials.NewTLS(f.config.TLS))), nil
}

func (rpcFactory) GetInternodeGRPCServerOptions() ([]grpc.ServerOption, error) {
	return serverOptions(), nil
}

func serverOptions() []grpc.ServerOption {
	return []grpc.ServerOption{grpc.NumStreamWorkers(streamWorkers), grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window)}
}

func (f rpcFactory) CreateLocalFrontendGRPCConnection() *grpc.ClientConn {
	return f.dial(primitives.FrontendService)
}

// CreateRemoteFrontendGRPCConnection ignores the address: there is no other cluster.
func (f rpcFactory) CreateRemoteFrontendGRPCConnection(string) *grpc.ClientConn {
	return f.dial(primitives.FrontendService)
}

func (f rpcFactory) CreateHistoryGRPCConnection(string) *grpc.ClientConn {
	return f.dial(primitives.HistoryService)
}

func (f rpcFactory) CreateMatchingGRPCConnection(string) *grpc.ClientConn {
	return f.dial(primitives.MatchingService)
}

// CreateLocalFrontendHTTPClient is asked for at every start, though only Nexus uses it.
func (rpcFactory) CreateLocalFrontendHTTPClient() (*common.FrontendHTTPClient, error) {
	client := &common.FrontendHTTPClient{Scheme: "http", Address: "localhost"}
	client.Transport = noHTTP{}
	return client, nil
}

type noHTTP struct{}

func (noHTTP) RoundTrip(*http.Request) (*http.Response, error) {
	return nil, errors.New("the embedded server has no HTTP API")
}

// severable is a listener that can drop all its connections, and later ones too.
type severable struct {
	net.Listener

	mu   sync.Mutex
	open map[net.Conn]struct{} // nil once severed
}

func (l *severable) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		_ = conn.Close()
		return conn, nil
	}
	l.open[conn] = struct{}{}
	return severableConn{conn, l}, nil
}

func (l *severable) sever() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.open {
		_ = conn.Close()
	}
	l.open = nil
}

type severableConn struct {
	net.Conn
	listener *severable
}

func (c severableConn) Close() error {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	delete(c.listener.open, c.Conn)
	return c.Conn.Close()
}
