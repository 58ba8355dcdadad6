// Package parity_test holds helmflow against the Helm CLI.
package parity_test

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/kubernetes"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testtool"
)

// oracle is Helm's cluster. With one of its own, names and namespaces are the same on both sides.
var oracle *testcluster.Cluster

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	harness.AddModeFlag()
	if err := harness.Build(); err != nil {
		return err
	}
	for _, cluster := range []**testcluster.Cluster{&harness.Cluster, &oracle} {
		started, err := testcluster.Start(context.Background(), testcluster.Options{})
		if err != nil {
			return err
		}
		defer func() { _ = started.Stop() }() // The verdict is in.
		*cluster = started
	}
	m.Run() // Its code is the program's when TestMain returns.
	return nil
}

// twin takes each step with helmflow on one cluster and with Helm on the other, from one folder.
type twin struct {
	*harness.Env
	helm *harness.Env
	mode harness.Mode
	// cli is the Helm that it is held against.
	cli string
	// custom are resources to compare besides the usual ones.
	custom []schema.GroupVersionResource
}

// rendering runs a test against each Helm's renderer.
func rendering(t *testing.T, test func(*testing.T, *twin)) {
	t.Helper()
	inModes(t, func(t *testing.T, mode harness.Mode) { test(t, twinOf(t, mode, mode.Renders)) })
}

// applying runs a test in each mode, against the Helm that applies alike.
func applying(t *testing.T, test func(*testing.T, *twin)) {
	t.Helper()
	inModes(t, func(t *testing.T, mode harness.Mode) { test(t, twinOf(t, mode, mode.Applies)) })
}

// inModes leaves the mixed mode to "make soak", whose -mode names it: the other two have each of its halves.
func inModes(t *testing.T, test func(*testing.T, harness.Mode)) {
	t.Helper()
	t.Parallel()
	for _, mode := range harness.Modes() {
		if mode.Renders == mode.Applies || len(harness.Modes()) == 1 {
			t.Run(mode.Name, func(t *testing.T) { test(t, mode) })
		}
	}
}

// newTwin is for what only Helm 3 does.
func newTwin(t *testing.T) *twin { t.Helper(); return twinOf(t, harness.Helm3, "helm3") }

func twinOf(t *testing.T, mode harness.Mode, cli string) *twin {
	t.Helper()
	t.Parallel()
	w := &twin{Env: harness.New(t), mode: mode, cli: cli}
	w.helm = w.With("KUBECONFIG=" + oracle.Kubeconfig)
	client, err := kubernetes.NewForConfig(oracle.RESTConfig())
	w.Check(err)
	w.helm.Cluster, w.helm.Kube = oracle, client
	w.helm.CreateNamespace(w.Namespace)
	return w
}

func alone(t *testing.T) *harness.Env {
	t.Helper()
	t.Parallel()
	return harness.New(t)
}

// both runs the two programs side by side, and compares nothing.
func (w *twin) both(ours, helms []string) (harness.Result, harness.Result) {
	w.T.Helper()
	if ours[0] == "upgrade" {
		ours = slices.Insert(slices.Clone(ours), 1, w.mode.Flags...)
	}
	p, q := w.Start(ours...), w.helm.Spawn(nil, testtool.Path(w.T, w.cli), helms...)
	return p.Wait(), q.Wait()
}

// upgrade runs "upgrade --install" for the release r, which must succeed and leave the same behind.
func (w *twin) upgrade(args ...string) (ours, helms harness.Result) {
	w.T.Helper()
	args = append([]string{"upgrade", "--install", "r"}, args...)
	ours, helms = w.both(args, args)
	helms.Exits(0)
	ours.Exits(0)
	w.same(args)
	return ours, helms
}

// fails is upgrade for a step that both programs must fail.
func (w *twin) fails(args ...string) harness.Result {
	w.T.Helper()
	args = append([]string{"upgrade", "--install", "r"}, args...)
	ours, helms := w.both(args, args)
	helms.Exits(1)
	if ours.Code != 1 && ours.Code != 2 {
		w.T.Fatalf("want a failure, but %s\nwhere Helm's %s", ours, helms)
	}
	w.same(args)
	return ours
}

// prevailing adds to the flags what a server-side apply needs to write over an edit.
func (w *twin) prevailing(args ...string) []string {
	if w.mode.ServerSide() {
		return append(args, "--force-conflicts")
	}
	return args
}

// replacing adds the flags that replace whole objects.
func (w *twin) replacing(args ...string) []string {
	if w.mode.ServerSide() {
		return append(args, "--force-replace", "--server-side=false")
	}
	return append(args, "--force")
}

func (w *twin) rollback(args ...string) {
	w.T.Helper()
	args = append([]string{"rollback", "r"}, args...)
	ours, helms := w.both(slices.Replace(slices.Clone(args), 1, 2, w.Namespace+"/r"), args)
	helms.Exits(0)
	ours.Exits(0)
	w.same(args)
}

func (w *twin) uninstall() {
	w.T.Helper()
	w.Stack("releases: [{name: r, chart: ./app}]")
	ours, helms := w.both([]string{"destroy", "--yes"}, []string{"uninstall", "r", "--wait"})
	helms.Exits(0)
	ours.Exits(0)
	w.same([]string{"uninstall"})
}

func (w *twin) kubectl(args ...string) {
	w.T.Helper()
	w.Kubectl(args...)
	w.helm.Kubectl(args...)
}

func (w *twin) same(after []string) {
	w.T.Helper()
	equal(w.T, fmt.Sprintf("after %v, the records against Helm's", after), w.records(w.Env), w.records(w.helm))
	equal(w.T, fmt.Sprintf("after %v, the objects against Helm's", after), objects(w.Env, w.custom), objects(w.helm, w.custom))
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s (-want +got):\n%s", what, diff.Diff(want, got))
	}
}
