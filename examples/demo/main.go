// Command demo deploys the example shop on a test cluster, upgrades it through an
// apiserver restart, and has a rollout undo a bad version. "make demo" runs it.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

func main() {
	binary := flag.String("helmflow", "bin/helmflow", "the helmflow program")
	examples := flag.String("examples", "examples", "the folder of the example stacks")
	bare := flag.Bool("cluster-only", false, "only start the cluster, and keep it until interrupted")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, *binary, *examples, *bare)
	interrupted := ctx.Err() != nil
	stop()
	if err != nil && !interrupted {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	cluster                 *testcluster.Cluster
	binary, examples, stack string
	// variables point helmflow at the demo's cluster and state, and away from the user's own.
	variables []string
}

func run(ctx context.Context, binary, examples string, bare bool) (err error) {
	say("Starting a test cluster: a real etcd, apiserver, controller manager and scheduler.\nIts pods are simulated: no container runs, and no image is pulled.")
	cluster, err := testcluster.Start(ctx, testcluster.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if err := addContexts(cluster.Kubeconfig, "staging", "production", "eu", "us"); err != nil {
		return err
	}
	if bare {
		say("The cluster is up until you press Ctrl-C. The contexts staging and production both lead to it.\nIn another terminal:\n\nexport KUBECONFIG=" + cluster.Kubeconfig)
		<-ctx.Done()
		return nil
	}
	state, err := os.MkdirTemp("", "helmflow-demo-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(state)) }()
	stack := filepath.Join(examples, "shop", "helmflow.yaml")
	d := demo{cluster, binary, examples, stack, []string{"KUBECONFIG=" + cluster.Kubeconfig, "HELMFLOW_STATE_DIR=" + filepath.Join(state, "state")}}
	ui, stopUI, err := d.serveUI(ctx)
	if err != nil {
		return err
	}
	defer stopUI()
	if err := d.show(ctx); err != nil {
		return err
	}
	if err := d.showRollout(ctx); err != nil {
		return err
	}
	say(ui)
	if term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Printf("To try more in another terminal:\n  export %s\n  %s plan -f %s\n\nPress Enter to stop the cluster and the Web UI.\n", strings.Join(d.variables, " "), binary, stack)
		awaitEnter(ctx)
	} else {
		fmt.Println("There is no terminal, so the cluster and the Web UI stop now.")
	}
	return nil
}

// addContexts gives the current context more names, so that one cluster stands in for those of the examples.
func addContexts(kubeconfig string, names ...string) error {
	config, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return err
	}
	for _, name := range names {
		config.Contexts[name] = config.Contexts[config.CurrentContext]
	}
	return clientcmd.WriteToFile(*config, kubeconfig)
}

func (d demo) show(ctx context.Context) error {
	say("Installing the shop: an operator, a database, an API with a migration and a test, and a front end.")
	if err := d.helmflow(ctx, "deploy", "-f", d.stack).Run(); err != nil {
		return err
	}
	say("Upgrading the API. While its migration runs, the apiserver is killed and started again.")
	before := d.migrations()
	upgrade := d.helmflow(ctx, "deploy", "-f", d.stack, "--set-string", "api:image.tag=2.0.0", "--set", "api:migration.simulatedRunTime=10s")
	if err := upgrade.Start(); err != nil {
		return err
	}
	await(ctx, func() bool { return d.migrations() > before })
	time.Sleep(2 * time.Second)
	if err := errors.Join(d.restartAPIServer(ctx), upgrade.Wait()); err != nil {
		return err
	}
	say(fmt.Sprintf("Migration Jobs created during that upgrade, by the apiserver's audit log: %d. The API's history:", d.migrations()-before))
	return d.helmflow(ctx, "status", "shop/api").Run()
}

func (d demo) migrations() int {
	return len(d.cluster.Audit(testcluster.AuditFilter{Verb: "create", Resource: "jobs", Namespace: "shop", Wrote: true}))
}

func (d demo) helmflow(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, d.binary, args...)
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "HELM") && !strings.HasPrefix(variable, "TEMPORAL_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(append(cmd.Env, d.variables...), "HELMFLOW_CONFIG="+os.DevNull)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd
}

// serveUI returns the line that says where the Web UI is.
func (d demo) serveUI(ctx context.Context) (line string, stop func(), err error) {
	cmd := d.helmflow(ctx, "ui")
	cmd.Stdout = nil
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, err
	}
	stop = func() { _, _ = cmd.Process.Kill(), cmd.Wait() } // It may have ended already.
	if line, err = bufio.NewReader(out).ReadString('\n'); err != nil {
		stop()
		return "", nil, fmt.Errorf("start the Web UI: %w", err)
	}
	return strings.TrimSpace(line), stop, nil
}

func awaitEnter(ctx context.Context) {
	pressed := make(chan bool)
	go func() { pressed <- bufio.NewScanner(os.Stdin).Scan() }()
	select {
	case <-pressed:
	case <-ctx.Done():
	}
}

func say(text string) { fmt.Printf("\n==> %s\n\n", strings.ReplaceAll(text, "\n", "\n    ")) }
