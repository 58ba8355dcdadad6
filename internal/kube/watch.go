package kube

import (
	"context"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/helmflow/helmflow/internal/fault"
)

// linger keeps an unused watch open for the next release.
const linger = 3 * time.Second

type scope struct {
	resource  schema.GroupVersionResource
	namespace string
}

// stream is one watch of a resource in a namespace, shared by all who wait
// there. It keeps no cache: a View reads its objects once the stream is open,
// so nobody can judge a copy from before their own write.
type stream struct {
	opened chan struct{}
	ended  chan struct{}
	stop   context.CancelFunc
	// views and idle are guarded by Cluster.mu.
	views map[string]map[*View]int
	idle  *time.Timer
}

// View follows the live state of some objects.
type View struct {
	// Changed receives a value when an object has changed or a watch has ended.
	Changed chan struct{}

	cluster *Cluster
	objects []Object
	streams []*stream

	mu       sync.Mutex
	live     []*unstructured.Unstructured
	versions []uint64
}

// View prepares to follow the objects. Call Read first and Close last.
func (c *Cluster) View(objects []Object) *View {
	n := len(objects)
	c.views.Add(1)
	return &View{
		Changed: make(chan struct{}, 1), cluster: c, objects: objects,
		streams: make([]*stream, n), live: make([]*unstructured.Unstructured, n), versions: make([]uint64, n),
	}
}

// Waiters returns the number of open views.
func (c *Cluster) Waiters() int { return int(c.views.Load()) }

// Object returns one of the objects that the view follows.
func (v *View) Object(i int) Object { return v.objects[i] }

// Read opens the watches that are not open and reads every object afresh.
func (v *View) Read(ctx context.Context) error {
	v.Open()
	return Each(len(v.objects), func(i int) error {
		select {
		case <-v.streams[i].opened:
		case <-ctx.Done():
			return ctx.Err()
		}
		v.mu.Lock()
		before := v.versions[i]
		v.mu.Unlock()
		live, err := v.cluster.Get(ctx, v.objects[i])
		if err != nil {
			return err
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		switch {
		case live == nil && v.versions[i] == before:
			v.live[i] = nil
		case live != nil && resourceVersion(live) >= v.versions[i]:
			v.live[i], v.versions[i] = live, resourceVersion(live)
		}
		return nil
	})
}

// Live returns the newest known state of each object, nil where there is none.
// The objects are shared: do not change them.
func (v *View) Live() []*unstructured.Unstructured {
	v.mu.Lock()
	defer v.mu.Unlock()
	return append([]*unstructured.Unstructured(nil), v.live...)
}

// Watching reports whether every watch is open. If not, changes go unnoticed
// until the next Read.
func (v *View) Watching() bool {
	for _, s := range v.streams {
		if s.hasEnded() {
			return false
		}
	}
	return true
}

// Close gives up the view's share of the watches.
func (v *View) Close() {
	c := v.cluster
	c.views.Add(-1)
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, s := range v.streams {
		if s == nil {
			continue
		}
		name := v.objects[i].GetName()
		if delete(s.views[name], v); len(s.views[name]) == 0 {
			delete(s.views, name)
		}
		if len(s.views) == 0 {
			s.idle.Reset(linger)
		}
	}
}

// Open begins to open the watches, so that Read need not wait for them.
func (v *View) Open() {
	c := v.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, object := range v.objects {
		where := scope{object.Resource, object.GetNamespace()}
		s := c.streams[where]
		if s == nil {
			s = c.open(where)
		}
		if s.views[object.GetName()] == nil {
			s.views[object.GetName()] = map[*View]int{}
		}
		s.views[object.GetName()][v] = i
		v.streams[i] = s
	}
}

func (v *View) observe(i int, object *unstructured.Unstructured, deleted bool) {
	v.mu.Lock()
	if version := resourceVersion(object); version >= v.versions[i] {
		v.live[i], v.versions[i] = object, version
		if deleted {
			v.live[i] = nil
		}
	}
	v.mu.Unlock()
	v.wake()
}

func (v *View) wake() {
	select {
	case v.Changed <- struct{}{}:
	default:
	}
}

// open starts a stream. The caller holds c.mu.
func (c *Cluster) open(where scope) *stream {
	ctx, stop := context.WithCancel(context.Background())
	s := &stream{opened: make(chan struct{}), ended: make(chan struct{}), stop: stop, views: map[string]map[*View]int{}}
	s.idle = time.AfterFunc(linger, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(s.views) == 0 {
			c.end(where, s)
		}
	})
	c.streams[where] = s
	go func() {
		opened := sync.OnceFunc(func() { close(s.opened) })
		defer opened()
		_ = fault.Catch(func() error { c.pump(ctx, where, s, opened); return nil }) // Views fall back on reading.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.end(where, s)
	}()
	return s
}

// pump hands out events until the watch ends, for whatever reason. Views then
// fall back on reading, which also reports the cause.
func (c *Cluster) pump(ctx context.Context, where scope, s *stream, opened func()) {
	list, err := c.Metadata.Resource(where.resource).Namespace(where.namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return
	}
	opened()
	watcher, err := c.dynamic.Resource(where.resource).Namespace(where.namespace).Watch(ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	if err != nil {
		return
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type == watch.Error {
			return
		}
		c.mu.Lock()
		for view, i := range s.views[object.GetName()] {
			view.observe(i, object, event.Type == watch.Deleted)
		}
		c.mu.Unlock()
	}
}

// end closes a stream and tells its views. The caller holds c.mu.
func (c *Cluster) end(where scope, s *stream) {
	if s.hasEnded() {
		return
	}
	s.stop()
	close(s.ended)
	delete(c.streams, where)
	for _, views := range s.views {
		for view := range views {
			view.wake()
		}
	}
}

func (s *stream) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// resourceVersion orders the states of one object. An aggregated API whose
// versions are no numbers yields 0, so the state seen last wins.
func resourceVersion(object *unstructured.Unstructured) uint64 {
	version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
	return version
}
