// Package cli is the helmflow command.
package cli

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/helmflow/helmflow/internal/local/statedir"
	"github.com/helmflow/helmflow/internal/report"
	"github.com/helmflow/helmflow/internal/run/control"
	"github.com/helmflow/helmflow/internal/warn"
)

// app is what every command shares: the process's streams and its way to Temporal.
type app struct {
	server         statedir.Server
	stdin          io.Reader
	stdout, stderr io.Writer
	// interrupted ends at the first SIGINT or SIGTERM.
	interrupted context.Context
	debug       bool
	config      string
	// kubeconfig is the command's flag of that name.
	kubeconfig string
	// stackText is what has been read of a stack file on stdin.
	stackText bytes.Buffer
	// releases counts those of the command's run.
	releases atomic.Int64
	// workerKeys has, by cluster, those that stack files pin.
	workerKeys sync.Map
}

// Main runs the command line and returns its exit code.
func Main(args []string, server statedir.Server) int {
	// What libraries log can quote values.
	log.SetOutput(io.Discard)
	klog.SetLogger(logr.Discard())
	// A reader that goes away, as "| head" does, must not end a deploy.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	a := &app{server: server, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, interrupted: onInterrupt()}
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		go a.paceCollector()
	}
	root := newRoot(a)
	root.SetArgs(args)
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(cmd.ValidateFlagGroups(), a.applySettings(cmd)); err != nil {
			return err
		}
		started, a.kubeconfig = true, given(cmd, "kubeconfig")
		return nil
	}
	cmd, err := root.ExecuteContextC(warn.OfDelays(a.interrupted, func(text string) { a.sayf("%s", text) }))
	if err != nil && !started {
		err = control.Inputf("%w\nSee: %s --help", err, cmd.CommandPath())
	}
	return a.exit(cmd, err)
}

// onInterrupt returns a context that ends at the first interrupt. The second ends the process.
func onInterrupt() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		<-signals
		os.Exit(exitUnreachable)
	}()
	return ctx
}

func newRoot(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "helmflow",
		Short: "Install and upgrade Helm releases as durable Temporal workflows",
		Long: `helmflow installs and upgrades Helm releases as Temporal workflows: in dependency
order, through outages and crashes, with one revision and one run of each hook.

With no Temporal address it runs its own Temporal server and needs only a
kubeconfig. With TEMPORAL_ADDRESS it hands the run to workers in the cluster.

Exit codes: 0 done, 1 failed, 2 bad input, 3 cancelled or superseded,
4 interrupted or out of reach, 5 differences found (with --exit-code).`,
		Example: `  helmflow deploy                            # the releases of ./helmflow.yaml
  helmflow upgrade --install web ./chart     # one release, as with Helm`,
		Version:      currentVersion(),
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(flagError)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.PersistentFlags().BoolVar(&a.debug, "debug", false, "log what the worker and the Temporal client do")
	root.PersistentFlags().StringVar(&a.config, "config", "", "settings file (default: helmflow/config.yaml in the user's configuration directory)")
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Change releases:", []*cobra.Command{newDeploy(a), newUpgrade(a), newRollback(a), newDestroy(a)}},
		{"Look:", []*cobra.Command{newPlan(a), newDrift(a), newList(a), newHistory(a), newOutdated(a), newStatus(a), newRuns(a), newLogs(a)}},
		{"Look, with no cluster:", []*cobra.Command{newValidate(a), newTemplate(a), newGraph(a)}},
		{"Steer a run:", []*cobra.Command{newCancel(a), newRemediate(a), newApprove(a), newReject(a), newPause(a), newResume(a)}},
		{"Stop changes:", []*cobra.Command{newFreeze(a), newUnfreeze(a)}},
		{"Set up:", []*cobra.Command{newImport(a), newWorker(a), newWorkerKey(a), newUI(a), newVersion(a)}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
			a.addCompletion(command)
		}
	}
	groupFlags(root)
	return root
}

func (a *app) logger() *slog.Logger {
	if !a.debug {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(report.LogWriter(a.stderr), &slog.HandlerOptions{Level: slog.LevelDebug}))
}
