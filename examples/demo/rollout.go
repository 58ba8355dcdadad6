package main

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"time"
)

// showRollout ships a version that is only broken in the second wave.
func (d demo) showRollout(ctx context.Context) error {
	var broken, noticed atomic.Bool
	// Simulated pods serve nothing, so this answers for them.
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if broken.Load() && r.URL.Path == "/us/healthz" {
			w.WriteHeader(http.StatusInternalServerError)
			noticed.Store(true)
		}
	}))
	defer service.Close()
	stack := []string{"-f", filepath.Join(d.examples, "rollout", "helmflow.yaml"), "-e", "production"}
	deploy := func(tag string) *exec.Cmd {
		return d.helmflow(ctx, append([]string{"deploy", "--var", "tag=" + tag, "--var", "probe=" + service.URL}, stack...)...)
	}
	say("Rolling version 1.0.0 out in two waves, eu and then us. Each must stay healthy and pass a check for a while.\nBoth are namespaces of the one test cluster.")
	if err := deploy("1.0.0").Run(); err != nil {
		return err
	}
	say("Version 2.0.0 is fine in eu, but serves errors in us. As the check notices, the apiserver is killed and started again.")
	broken.Store(true)
	bad := deploy("2.0.0")
	if err := bad.Start(); err != nil {
		return err
	}
	await(ctx, noticed.Load)
	if err := errors.Join(d.restartAPIServer(ctx), failing(bad.Wait())); err != nil {
		return err
	}
	say("CI tries the job again. The clusters remember that 2.0.0 was rejected.")
	if err := failing(deploy("2.0.0").Run()); err != nil {
		return err
	}
	say("Both run 1.0.0 again:")
	return d.helmflow(ctx, append([]string{"list"}, stack...)...).Run()
}

// failing takes the error of a command that must exit with 1.
func failing(err error) error {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return nil
	}
	return errors.Join(errors.New("the bad version was not refused"), err)
}

func await(ctx context.Context, happened func() bool) {
	for give := time.Now().Add(time.Minute); !happened() && time.Now().Before(give) && ctx.Err() == nil; {
		time.Sleep(20 * time.Millisecond)
	}
}

func (d demo) restartAPIServer(ctx context.Context) error {
	d.cluster.KillAPIServer()
	time.Sleep(4 * time.Second)
	return d.cluster.StartAPIServer(ctx)
}
