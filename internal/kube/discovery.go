package kube

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// API is what the cluster served at one moment.
type API struct {
	Version version.Info
	// Versions is what templates see as .Capabilities.APIVersions.
	Versions []string
	// Broken lists the groups that are registered but did not answer.
	Broken []string

	asked     time.Time
	resources map[schema.GroupVersionKind]metav1.APIResource
	preferred map[schema.GroupKind]string
	hasStatus map[schema.GroupVersionResource]bool
}

type apiCache struct {
	client *discovery.DiscoveryClient
	latest atomic.Pointer[API]
	flight singleflight.Group
	// pace keeps thousands of releases from reading discovery back to back.
	pace sync.Mutex
}

// API returns discovery as it was asked for no earlier than notBefore. Callers
// share answers and requests.
func (c *Cluster) API(ctx context.Context, notBefore time.Time) (*API, error) {
	for {
		if api := c.apis.latest.Load(); api != nil && !api.asked.Before(notBefore) {
			return api, nil
		}
		select {
		case result := <-c.apis.flight.DoChan("", func() (any, error) { return nil, fault.Catch(c.apis.refresh) }):
			if result.Err != nil {
				return nil, redact.Errorf("discover the cluster's APIs: %w", result.Err)
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (a *apiCache) refresh() error {
	a.pace.Lock()
	defer time.AfterFunc(50*time.Millisecond, a.pace.Unlock)

	api := &API{asked: time.Now()}
	var group errgroup.Group
	group.Go(func() error {
		info, err := a.client.ServerVersion()
		if err == nil {
			api.Version = *info
		}
		return err
	})
	groups, lists, err := discovery.ServerGroupsAndResources(a.client)
	if failed, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
		for groupVersion := range failed.Groups {
			api.Broken = append(api.Broken, groupVersion.Group)
		}
		err = nil
	}
	if versionErr := group.Wait(); err != nil || versionErr != nil {
		if err == nil {
			err = versionErr
		}
		return err
	}
	api.index(groups, lists)
	a.latest.Store(api)
	return nil
}

func (a *API) index(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) {
	a.resources = map[schema.GroupVersionKind]metav1.APIResource{}
	a.preferred = map[schema.GroupKind]string{}
	a.hasStatus = map[schema.GroupVersionResource]bool{}
	versions := map[string]bool{}
	for _, group := range groups {
		for _, v := range group.Versions {
			versions[v.GroupVersion] = true
		}
	}
	for _, list := range lists {
		groupVersion, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, resource := range list.APIResources {
			versions[list.GroupVersion+"/"+resource.Kind] = true
			if parent, subresource, ok := strings.Cut(resource.Name, "/"); ok {
				if subresource == "status" {
					a.hasStatus[groupVersion.WithResource(parent)] = true
				}
				continue
			}
			kind := groupVersion.WithKind(resource.Kind)
			a.resources[kind] = resource
			if best, ok := a.preferred[kind.GroupKind()]; !ok || version.CompareKubeAwareVersionStrings(kind.Version, best) > 0 {
				a.preferred[kind.GroupKind()] = kind.Version
			}
		}
	}
	a.Versions = slices.Sorted(maps.Keys(versions))
	slices.Sort(a.Broken)
}

// Serves reports whether the cluster serves the kind in that version.
func (a *API) Serves(kind schema.GroupVersionKind) bool {
	_, ok := a.resources[kind]
	return ok
}

// Preferred returns a kind in the newest version in which the cluster serves it.
func (a *API) Preferred(kind schema.GroupKind) (schema.GroupVersionKind, bool) {
	served, ok := a.preferred[kind]
	return kind.WithVersion(served), ok
}

// NamespacedKinds returns the kinds whose objects go when their namespace is deleted.
func (a *API) NamespacedKinds() (kinds []schema.GroupKind) {
	for kind, served := range a.preferred {
		resource := a.resources[kind.WithVersion(served)]
		if resource.Namespaced && slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "delete") {
			kinds = append(kinds, kind)
		}
	}
	slices.SortFunc(kinds, func(a, b schema.GroupKind) int { return strings.Compare(a.String(), b.String()) })
	return kinds
}

// Resource returns the resource that serves a kind, in its preferred version.
func (a *API) Resource(kind schema.GroupKind) (resource schema.GroupVersionResource, namespaced, ok bool) {
	preferred, ok := a.Preferred(kind)
	return preferred.GroupVersion().WithResource(a.resources[preferred].Name), a.resources[preferred].Namespaced, ok
}

func (a *API) lacks(kind schema.GroupKind) bool {
	_, served := a.preferred[kind]
	return !served && !slices.Contains(a.Broken, kind.Group)
}

// With returns the API as templates will see it once some more kinds are served.
func (a *API) With(kinds []schema.GroupVersionKind) *API {
	future := *a
	future.Versions = slices.Clone(a.Versions)
	for _, kind := range kinds {
		future.Versions = append(future.Versions, kind.GroupVersion().String(), kind.GroupVersion().String()+"/"+kind.Kind)
	}
	return &future
}
