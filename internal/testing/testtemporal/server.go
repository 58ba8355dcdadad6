// Package testtemporal runs a Temporal server as a process of its own, on
// loopback and a SQLite file, so that tests can kill it and bring it back.
package testtemporal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/operatorservice/v1"
	"go.temporal.io/api/serviceerror"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"
	sdklog "go.temporal.io/sdk/log"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/tuning"
)

// timeout is generous because a machine that runs tests in parallel can be very slow.
const timeout = 3 * time.Minute

// Security says how clients connect.
type Security int

// The kinds of Security.
const (
	Plaintext Security = iota
	TLS
	MutualTLS
)

// Options configure Start.
type Options struct {
	// Dir holds the database, the certificates and server.log. Empty means a folder that Stop removes.
	Dir string
	// SearchAttributes registers helmflow's five in the namespace "default".
	SearchAttributes bool
	Security         Security
	// Postgres replaces SQLite by the server at that address, whose databases
	// "temporal" and "visibility" must hold their schemas.
	Postgres string
	// QuickTimers lets a timer fire after 10 ms, where Temporal's default is a second.
	QuickTimers bool
}

// Server is a Temporal server with the namespace "default". It dies with the process that started it.
type Server struct {
	// Address is the frontend's, and stays the same across restarts.
	Address string

	options   Options
	temporary bool
	process   *process
	client    client.Client
}

// Start returns once the server runs workflows.
func Start(options Options) (_ *Server, err error) {
	s := &Server{options: options, temporary: options.Dir == ""}
	if s.temporary {
		if s.options.Dir, err = os.MkdirTemp("", "helmflow-temporal-"); err != nil {
			return nil, err
		}
	}
	for _, step := range []func() error{s.configure, s.connect, s.launch} {
		if err := step(); err != nil {
			return nil, errors.Join(err, s.Stop())
		}
	}
	if err := s.AddNamespace(client.DefaultNamespace, options.SearchAttributes); err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// Env returns the TEMPORAL_* variables that reach the server.
func (s *Server) Env() []string {
	env := []string{"TEMPORAL_ADDRESS=" + s.Address}
	if s.options.Security >= TLS {
		env = append(env, "TEMPORAL_TLS_SERVER_CA_CERT_PATH="+s.CAFile())
	}
	if s.options.Security == MutualTLS {
		certificate, key := s.ClientFiles()
		env = append(env, "TEMPORAL_TLS_CLIENT_CERT_PATH="+certificate, "TEMPORAL_TLS_CLIENT_KEY_PATH="+key)
	}
	return env
}

// Client is connected to the namespace "default", across restarts. Stop closes it.
func (s *Server) Client() client.Client { return s.client }

// Kill is kill -9, and returns once the process is gone.
func (s *Server) Kill() { s.process.kill() }

// Restart kills the server if it runs, and starts it on the same database and address.
func (s *Server) Restart() error {
	s.Kill()
	if err := s.launch(); err != nil {
		return err
	}
	return s.awaitServices(client.DefaultNamespace)
}

// Stop ends the server for good.
func (s *Server) Stop() error {
	s.Kill()
	if s.client != nil {
		s.client.Close()
	}
	if s.temporary {
		return os.RemoveAll(s.options.Dir)
	}
	return nil
}

// AddNamespace registers a namespace, and returns once it can be used.
func (s *Server) AddNamespace(name string, searchAttributes bool) error {
	err := s.await("the namespace "+name, func(ctx context.Context) error {
		_, err := s.client.WorkflowService().RegisterNamespace(ctx, &workflowservice.RegisterNamespaceRequest{
			Namespace: name, WorkflowExecutionRetentionPeriod: durationpb.New(24 * time.Hour),
		})
		if _, exists := errors.AsType[*serviceerror.NamespaceAlreadyExists](err); exists {
			return nil
		}
		return err
	})
	if err == nil && searchAttributes {
		err = s.addSearchAttributes(name)
	}
	if err != nil {
		return err
	}
	return s.awaitServices(name)
}

func (s *Server) addSearchAttributes(namespace string) error {
	attributes := map[string]enumspb.IndexedValueType{}
	for _, name := range slices.Concat(protocol.Attributes, protocol.MoreAttributes) {
		attributes[name] = enumspb.INDEXED_VALUE_TYPE_KEYWORD
	}
	return s.await("the search attributes", func(ctx context.Context) error {
		_, addErr := s.client.OperatorService().AddSearchAttributes(ctx, &operatorservice.AddSearchAttributesRequest{Namespace: namespace, SearchAttributes: attributes})
		_, err := s.client.WorkflowService().CountWorkflowExecutions(ctx, &workflowservice.CountWorkflowExecutionsRequest{Namespace: namespace, Query: protocol.AttributePhase + " = '-'"})
		if err != nil {
			return errors.Join(addErr, err)
		}
		return nil
	})
}

// awaitServices asks one question of the matching service and one of the history service.
func (s *Server) awaitServices(namespace string) error {
	return s.await("Temporal's services", func(ctx context.Context) error {
		service := s.client.WorkflowService()
		if _, err := service.DescribeTaskQueue(ctx, &workflowservice.DescribeTaskQueueRequest{Namespace: namespace, TaskQueue: &taskqueuepb.TaskQueue{Name: "probe"}}); err != nil {
			return err
		}
		_, err := service.DescribeWorkflowExecution(ctx, &workflowservice.DescribeWorkflowExecutionRequest{Namespace: namespace, Execution: &commonpb.WorkflowExecution{WorkflowId: "probe"}})
		if _, answered := errors.AsType[*serviceerror.NotFound](err); answered {
			return nil
		}
		return err
	})
}

func (s *Server) connect() error {
	profile := envconfig.ClientConfigProfile{Address: s.Address}
	if s.options.Security >= TLS {
		profile.TLS = &envconfig.ClientConfigTLS{ServerCACertPath: s.CAFile()}
	}
	if s.options.Security == MutualTLS {
		profile.TLS.ClientCertPath, profile.TLS.ClientKeyPath = s.ClientFiles()
	}
	options, err := profile.ToClientOptions(envconfig.ToClientOptionsRequest{})
	if err != nil {
		return err
	}
	options.Logger = sdklog.NewStructuredLogger(slog.New(slog.DiscardHandler))
	s.client, err = client.NewLazyClient(tuning.Reconnecting(options))
	return err
}

// await repeats check until it passes. It gives up at once if the server exits.
func (s *Server) await(what string, check func(context.Context) error) error {
	for end := time.Now().Add(timeout); ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err := check(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if s.process.ended() || time.Now().After(end) {
			log, _ := os.ReadFile(s.path("server.log")) // Without it, err says enough.
			return fmt.Errorf("wait for %s: %w; the server's log ends:\n%s", what, err, log[max(0, len(log)-3000):])
		}
	}
}

func (s *Server) path(name string) string { return filepath.Join(s.options.Dir, name) }
