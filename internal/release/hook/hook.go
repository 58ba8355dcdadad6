// Package hook runs Helm's hooks so that each is created once: the live object
// carries a token, and whoever finds their own token adopts the object.
package hook

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Hook is one hook of one record, at one event.
type Hook struct {
	release.Hook
	Event release.HookEvent
	// Position is the hook's place in Helm's order of its event, and Index that among the record's hooks.
	Position, Index int

	token string
	// repeats says that the hook is part of an install that has been tried before.
	repeats bool
	// random has, by an object's key, the paths to the fields that differ from one render to the next.
	random map[string][][]string
}

// Of returns a record's hooks for an event, in the order in which they run.
func Of(head record.Head, body *record.Body, event release.HookEvent) []Hook {
	var hooks []Hook
	mark := head.MarkOrEmpty()
	for i, h := range body.Hooks {
		if slices.Contains(h.Events, event) {
			hooks = append(hooks, Hook{Hook: h, Event: event, Index: i, repeats: installs(event) && mark.Repeats, random: mark.Random})
		}
	}
	slices.SortStableFunc(hooks, func(a, b Hook) int { return cmp.Or(cmp.Compare(a.Weight, b.Weight), cmp.Compare(a.Name, b.Name)) })
	for i := range hooks {
		hooks[i].Position = i
		hooks[i].token = fmt.Sprintf("%s/%d/%s", head.Meta.UID, mark.Round, hooks[i].Key())
	}
	return needsFirst(hooks)
}

func installs(event release.HookEvent) bool {
	return event == release.HookPreInstall || event == release.HookPostInstall
}

// Events are the events of an operation, before and after.
func Events(verb protocol.Verb) (pre, post release.HookEvent) {
	return release.HookEvent("pre-" + verb), release.HookEvent("post-" + verb)
}

// Note copies runs into the payload, where Helm looks for them.
func Note(head record.Head, body *record.Body, runs map[string]record.HookRun) {
	pre, post := Events(head.MarkOrEmpty().Verb)
	for _, event := range []release.HookEvent{pre, post, release.HookTest} {
		for _, h := range Of(head, body, event) {
			run, ok := runs[h.Key()]
			if !ok {
				continue
			}
			stored := &body.Hooks[h.Index]
			stored.LastRun = release.HookExecution{Phase: run.Phase, StartedAt: helmtime.Time{Time: run.Started}, CompletedAt: helmtime.Time{Time: run.Completed}}
			if len(stored.DeletePolicies) == 0 {
				stored.DeletePolicies = []release.HookDeletePolicy{release.HookBeforeHookCreation} // As Helm does to a hook that has run.
			}
		}
	}
}

// HaveRun returns the titles of the hooks that have left a trace in a record's uninstall, and if asked in its install or
// upgrade: Jobs and Pods, and objects that stay and that an earlier record's hooks do not have in that form.
func HaveRun(head record.Head, body *record.Body, deploy bool, earlier []release.Hook) (titles []string) {
	verbs := []protocol.Verb{protocol.VerbUninstall}
	if deploy {
		verbs = append(verbs, protocol.VerbInstall, protocol.VerbUpgrade)
	}
	for _, verb := range verbs {
		pre, post := Events(verb)
		for _, h := range slices.Concat(Of(head, body, pre), Of(head, body, post)) {
			asBefore := slices.ContainsFunc(earlier, func(other release.Hook) bool { return other.Manifest == h.Manifest })
			if (h.Runs() || !asBefore && !h.deletes(release.HookSucceeded)) && !h.LastRun.StartedAt.IsZero() && !slices.Contains(titles, h.Title()) {
				titles = append(titles, h.Title())
			}
		}
	}
	return titles
}

// Key is the hook's key in a record's mark.
func (h Hook) Key() string { return fmt.Sprintf("%s/%d", h.Event, h.Position) }

// Title is the hook's KIND/NAME.
func (h Hook) Title() string {
	if parsed, _ := h.parse(); len(parsed) == 1 {
		return h.Kind + "/" + parsed[0].GetName()
	}
	return h.Kind + "/" + h.Name
}

// Runs reports whether the hook is a Job or a Pod.
func (h Hook) Runs() bool { return h.Kind == kube.JobKind.Kind || h.Kind == kube.PodKind.Kind }

// NeedsCleanUp reports whether anything is left to do for the hook once its event has passed.
func (h Hook) NeedsCleanUp() bool {
	parsed, _ := h.parse()
	return h.deletes(release.HookSucceeded) || slices.ContainsFunc(parsed, func(o *unstructured.Unstructured) bool { _, ok := apply.TTL(o); return ok })
}

// parse gives an object with only a generateName a fixed name, which can be found again.
func (h Hook) parse() ([]*unstructured.Unstructured, error) {
	parsed, err := kube.Parse(h.Manifest)
	for i, object := range parsed {
		if prefix := object.GetGenerateName(); object.GetName() == "" && prefix != "" {
			sum := sha256.Sum256(fmt.Append(nil, h.token, i))
			object.SetName(prefix[:min(len(prefix), 55)] + hex.EncodeToString(sum[:4]))
		}
	}
	return parsed, err
}

// look returns the hook's objects and their live state. Unless the hook is
// about to be created, kinds that the cluster does not serve are left out.
func (h Hook) look(ctx context.Context, cluster *kube.Cluster, namespace string, creating bool) ([]kube.Object, []*unstructured.Unstructured, error) {
	parsed, err := h.parse()
	if err != nil {
		return nil, nil, err
	}
	resolve := cluster.ResolveEarlier
	if creating {
		resolve = cluster.Resolve
	}
	objects, err := resolve(ctx, parsed, namespace)
	if err != nil {
		return nil, nil, err
	}
	live, err := cluster.GetAll(ctx, objects)
	return objects, live, err
}

func (h Hook) owns(live *unstructured.Unstructured) bool {
	return live != nil && live.GetAnnotations()[apply.HookToken] == h.token
}

// deletes reports whether the hook has a delete policy.
func (h Hook) deletes(policy release.HookDeletePolicy) bool {
	return slices.Contains(h.DeletePolicies, policy) || len(h.DeletePolicies) == 0 && policy == release.HookBeforeHookCreation
}

// Lasts reports whether the hook leaves its objects behind after an install.
func Lasts(h release.Hook) bool {
	return slices.ContainsFunc(h.Events, installs) && !slices.Contains(h.DeletePolicies, release.HookSucceeded)
}

func awaited(o *unstructured.Unstructured) bool {
	return kube.Object{Unstructured: o}.Is(kube.JobKind, kube.PodKind)
}
