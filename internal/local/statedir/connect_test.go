package statedir

import (
	"context"
	"sync/atomic"
	"testing"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

// changingHost answers the first call as gRPC reports a connection that has broken.
type changingHost struct {
	workflowservice.UnimplementedWorkflowServiceServer
	server *grpc.Server
	called atomic.Bool
}

func (h *changingHost) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	if !h.called.Swap(true) {
		return nil, status.Error(codes.Unavailable, "error reading from server: EOF")
	}
	return &workflowservice.GetSystemInfoResponse{}, nil
}

func (h *changingHost) Flush(context.Context) error { return nil }
func (h *changingHost) Drain(context.Context) error { return nil }
func (h *changingHost) Damaged() <-chan struct{}    { return nil }
func (h *changingHost) Stop() error                 { h.server.Stop(); return nil }

func TestACommandConnectsThoughItsFirstCallIsCutOff(t *testing.T) {
	c := must(must(Open(t.TempDir()))(t).Connect(t.Context(), ConnectOptions{Server: func(config ServerConfig) (Host, error) {
		h := &changingHost{server: grpc.NewServer(grpc.Creds(credentials.NewTLS(config.TLS)))}
		workflowservice.RegisterWorkflowServiceServer(h.server, h)
		go func() { _ = h.server.Serve(config.Frontend) }()
		return h, config.UI.Close()
	}}))(t)
	c.Close()
	<-c.Released()
}
