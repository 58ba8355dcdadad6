package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
)

// bench is one tool's cluster and folder.
type bench struct {
	workload
	admin          kubernetes.Interface
	proxy          *testcluster.Proxy
	dir, namespace string
	// output is what the last program has written.
	output bytes.Buffer
}

type sample struct {
	took     time.Duration
	requests int
	memory   int64
}

func (b *bench) write(name, content string) error {
	path := filepath.Join(b.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(strings.ReplaceAll(content, "ROUND", b.namespace)), 0o644)
}

func (b *bench) prepare(ctx context.Context) error {
	for name, content := range b.charts {
		if err := b.write(name, content); err != nil {
			return err
		}
	}
	if _, err := b.admin.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: b.namespace}}, metav1.CreateOptions{}); err != nil {
		return err
	}
	return b.awaitIdle(ctx, 0)
}

// awaitIdle waits until the cluster has nothing left to do from the last phase.
func (b *bench) awaitIdle(ctx context.Context, pods int) error {
	time.Sleep(time.Second)
	return wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		list, err := b.admin.CoreV1().Pods(b.namespace).List(ctx, metav1.ListOptions{})
		return err == nil && len(list.Items) == pods, err
	})
}

func (b *bench) time(ctx context.Context, t tool, p phase) (s sample, err error) {
	before, started := len(b.proxy.Requests()), time.Now()
	if s.memory, err = t.run(ctx, b, p); err != nil {
		return s, err
	}
	s.took, s.requests = time.Since(started), len(b.proxy.Requests())-before
	switch p.name {
	case "template":
		if rendered := strings.Count(b.output.String(), "\nkind: Deployment\n"); rendered != b.deployments {
			return s, fmt.Errorf("%d of %d Deployments are rendered", rendered, b.deployments)
		}
		return s, nil
	case "plan":
		p.version--
	}
	if err := b.verify(ctx, p.version); err != nil {
		return s, err
	}
	return s, b.awaitIdle(ctx, b.deployments+b.jobs)
}

// verify checks, the moment that a tool has returned, that all is at the version and ready.
func (b *bench) verify(ctx context.Context, version int) error {
	tag := ":" + strconv.Itoa(version)
	deployments, err := b.admin.AppsV1().Deployments(b.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	jobs, err := b.admin.BatchV1().Jobs(b.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var rolled, finished int
	for _, d := range deployments.Items {
		if strings.HasSuffix(d.Spec.Template.Spec.Containers[0].Image, tag) && d.Status.ObservedGeneration == d.Generation && d.Status.UpdatedReplicas == 1 && d.Status.AvailableReplicas > 0 {
			rolled++
		}
	}
	for _, j := range jobs.Items {
		if strings.HasSuffix(j.Spec.Template.Spec.Containers[0].Image, tag) && j.Status.Succeeded == 1 {
			finished++
		}
	}
	if rolled != b.deployments || finished != b.jobs {
		return fmt.Errorf("at version %d are %d of %d Deployments and %d of %d hooks", version, rolled, b.deployments, finished, b.jobs)
	}
	return nil
}

// exec runs a program and returns the peak memory of it and its children, where /proc tells.
func (b *bench) exec(ctx context.Context, program string, args ...string) (peak int64, err error) {
	b.output.Reset()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = b.dir, &b.output, &b.output
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir, "KUBECONFIG=" + b.proxy.Kubeconfig, "HELM_QPS=1000", "HELM_BURST_LIMIT=1000", "HELMFILE_UPGRADE_NOTICE_DISABLED=true",
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	stop := harness.WatchMemory(cmd.Process.Pid)
	err = cmd.Wait()
	if peak = stop(); err != nil {
		return 0, fmt.Errorf("%w\n%s", err, b.output.String())
	}
	return peak, nil
}
