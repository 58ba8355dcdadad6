package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

// tool is one way to do the work.
type tool struct {
	name   string
	phases map[string]bool
	// run returns the peak memory of the programs that it ran.
	run func(context.Context, *bench, phase) (int64, error)
}

var (
	deploys = map[string]bool{"install": true, "upgrade": true, "unchanged": true}
	renders = map[string]bool{"install": true, "template": true, "upgrade": true, "unchanged": true}
	all     = map[string]bool{"install": true, "template": true, "plan": true, "upgrade": true, "unchanged": true}
)

var (
	floor    = tool{"floor", map[string]bool{"install": true, "upgrade": true}, runFloor}
	helmflow = tool{"helmflow", all, runHelmflow(harness.Helm3)}
	// helmflow4 applies server-side, as helmfile and Helm 4 do here.
	helmflow4 = tool{"helmflow, Helm 4", all, runHelmflow(harness.Helm4)}
	helmfile  = tool{"helmfile", renders, runHelmfile}
	helm3     = tool{"Helm 3", deploys, runHelm("helm3")}
	helm4     = tool{"Helm 4", deploys, runHelm("helm4")}
)

// runHelmflow uses its defaults. Each install starts from an empty state directory.
func runHelmflow(mode harness.Mode) func(context.Context, *bench, phase) (int64, error) {
	return func(ctx context.Context, b *bench, p phase) (int64, error) {
		var stack strings.Builder
		fmt.Fprintf(&stack, "apiVersion: helmflow/v1\nname: bench\ndefaults: {namespace: %s, values: [{version: %d}], %s}\nreleases:\n", b.namespace, p.version, mode.Fields)
		for _, r := range b.releases {
			fmt.Fprintf(&stack, "  - {name: %s, chart: ./%s, needs: [%s]}\n", r.name, r.chart, r.needs)
		}
		if err := b.write("helmflow.yaml", stack.String()); err != nil {
			return 0, err
		}
		switch p.name {
		case "template":
			return b.exec(ctx, harness.Binary, "template")
		case "plan":
			return b.exec(ctx, harness.Binary, "plan", "--state-dir", "state-"+b.namespace)
		}
		return b.exec(ctx, harness.Binary, "deploy", "--state-dir", "state-"+b.namespace)
	}
}

// quickHelm spares Helm its schema download and its rate limit.
var quickHelm = []string{"--disable-openapi-validation", "--qps", "1000", "--burst-limit", "1000"}

// runHelmfile sets no limit on concurrency, and skips what local charts do not need.
func runHelmfile(ctx context.Context, b *bench, p phase) (int64, error) {
	program, programErr := testtool.Find("helmfile")
	helm, helmErr := testtool.Find("helm4")
	var file strings.Builder
	file.WriteString("helmDefaults: {wait: true, createNamespace: false, disableOpenAPIValidation: true}\nreleases:\n")
	for _, r := range b.releases {
		fmt.Fprintf(&file, "  - {name: %s, namespace: %s, chart: ./%s, needs: [%s], values: [{version: %d}]}\n", r.name, b.namespace, r.chart, r.needs, p.version)
	}
	if err := errors.Join(programErr, helmErr, b.write("helmfile.yaml", file.String())); err != nil {
		return 0, err
	}
	command := "sync"
	if p.name == "template" {
		command = p.name
	}
	return b.exec(ctx, program, "--helm-binary", helm, command, "--skip-deps", "--concurrency", "0")
}

func runHelm(name string) func(context.Context, *bench, phase) (int64, error) {
	return func(ctx context.Context, b *bench, p phase) (int64, error) {
		program, err := testtool.Find(name)
		if err != nil {
			return 0, err
		}
		r := b.releases[0]
		return b.exec(ctx, program, append([]string{"upgrade", "--install", r.name, "./" + r.chart, "-n", b.namespace, "--wait", "--set", fmt.Sprint("version=", p.version)}, quickHelm...)...)
	}
}
