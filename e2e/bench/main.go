// Command bench runs helmflow, helmfile, the Helm CLI and a floor on the same
// work, checks that each really did it, and prints medians. "make bench" runs it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

func main() {
	rounds := flag.Int("rounds", 3, "how often each tool does each piece of work")
	works := flag.String("work", "", "only the work whose name matches this expression")
	tools := flag.String("tools", "", "only the tools whose name matches this expression")
	latency := flag.Duration("latency", 20*time.Millisecond, "delay added to each request to the apiserver")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *rounds, *works, *tools, *latency)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, rounds int, works, tools string, latency time.Duration) error {
	wantsWork, workErr := regexp.Compile(works)
	wantsTool, toolErr := regexp.Compile(tools)
	if err := errors.Join(workErr, toolErr, harness.Build()); err != nil {
		return err
	}
	fmt.Printf("Medians of %d on %d cores, with %s added to each request.\n", rounds, runtime.NumCPU(), latency)
	for _, w := range workloads() {
		if !wantsWork.MatchString(w.name) {
			continue
		}
		results := table{}
		for _, t := range w.tools {
			if !wantsTool.MatchString(t.name) {
				continue
			}
			if err := measure(ctx, w, t, rounds, latency, results); err != nil {
				return fmt.Errorf("%s, %s: %w", w.name, t.name, err)
			}
		}
		results.print(w)
	}
	return nil
}

// measure gives a tool a cluster of its own, so that none works beside another's leftovers.
func measure(ctx context.Context, w workload, t tool, rounds int, latency time.Duration, results table) (err error) {
	cluster, err := testcluster.Start(ctx, testcluster.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	b := &bench{workload: w}
	if b.admin, err = kubernetes.NewForConfig(cluster.RESTConfig()); err != nil {
		return err
	}
	if b.proxy, err = cluster.NewProxy(nil); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.proxy.Close()) }()
	b.proxy.SetLatency(latency)
	if b.dir, err = os.MkdirTemp("", "helmflow-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()

	for round := range rounds {
		b.namespace = fmt.Sprint("bench-", round)
		if err := b.prepare(ctx); err != nil {
			return err
		}
		for _, p := range phases {
			if t.phases[p.name] {
				sample, err := b.time(ctx, t, p)
				if err != nil {
					return fmt.Errorf("%s: %w", p.name, err)
				}
				results[cell{t.name, p.name}] = append(results[cell{t.name, p.name}], sample)
			}
		}
	}
	return nil
}
