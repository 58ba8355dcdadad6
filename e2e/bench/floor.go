package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/ready"
)

// runFloor sends the objects straight to the apiserver, in order, and waits on
// one watch for each kind. It keeps no record, takes no lock and starts no process.
func runFloor(ctx context.Context, b *bench, p phase) (int64, error) {
	client, err := dynamic.NewForConfig(b.proxy.RESTConfig())
	if err != nil {
		return 0, err
	}
	group, ctx := errgroup.WithContext(ctx)
	f := &floorRun{bench: b, client: client, version: strconv.Itoa(p.version), changed: sync.NewCond(&sync.Mutex{}), ready: map[types.UID]int64{}}
	defer context.AfterFunc(ctx, f.changed.Broadcast)()
	for _, kind := range []schema.GroupVersionKind{{Group: "apps", Version: "v1", Kind: "Deployment"}, {Group: "batch", Version: "v1", Kind: "Job"}} {
		go f.watch(ctx, kind)
	}
	done := map[string]chan struct{}{"": make(chan struct{})}
	close(done[""])
	for _, r := range b.releases {
		done[r.name] = make(chan struct{})
	}
	for _, r := range b.releases {
		group.Go(func() error {
			defer close(done[r.name])
			<-done[r.needs]
			return f.deploy(ctx, r)
		})
	}
	return 0, group.Wait()
}

type floorRun struct {
	*bench
	client  dynamic.Interface
	version string
	changed *sync.Cond
	// ready holds the generation at which each object was last seen ready.
	ready map[types.UID]int64
}

func (f *floorRun) resource(kind schema.GroupVersionKind) dynamic.ResourceInterface {
	return f.client.Resource(kind.GroupVersion().WithResource(strings.ToLower(kind.Kind) + "s")).Namespace(f.namespace)
}

func (f *floorRun) watch(ctx context.Context, kind schema.GroupVersionKind) {
	for ctx.Err() == nil {
		watcher, err := f.resource(kind).Watch(ctx, metav1.ListOptions{})
		if err != nil {
			continue
		}
		for event := range watcher.ResultChan() {
			if object, ok := event.Object.(*unstructured.Unstructured); ok && ready.Current(kube.Object{Unstructured: object}, object).Done {
				f.changed.L.Lock()
				f.ready[object.GetUID()] = object.GetGeneration()
				f.changed.L.Unlock()
				f.changed.Broadcast()
			}
		}
	}
}

func (f *floorRun) deploy(ctx context.Context, r release) error {
	fill := strings.NewReplacer("{{ .Release.Name }}", r.name, "{{ .Values.version }}", f.version)
	objects, err := kube.Parse(fill.Replace(f.charts[r.chart+"/templates/hook.yaml"] + "---\n" + f.charts[r.chart+"/templates/app.yaml"]))
	if err != nil {
		return err
	}
	for _, object := range objects {
		resource := f.resource(object.GroupVersionKind())
		if object.GetKind() == "Job" && f.version != "1" {
			if err := resource.Delete(ctx, object.GetName(), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}); err != nil {
				return err
			}
		}
		live, err := resource.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "floor"})
		if err != nil {
			return fmt.Errorf("apply %s: %w", object.GetName(), err)
		}
		f.changed.L.Lock()
		for kind := live.GetKind(); (kind == "Job" || kind == "Deployment") && f.ready[live.GetUID()] < live.GetGeneration() && ctx.Err() == nil; {
			f.changed.Wait()
		}
		f.changed.L.Unlock()
	}
	return ctx.Err()
}
