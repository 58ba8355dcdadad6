// Package merge works out what a live object should become, from what the chart
// sets now and what it has set before. It sends no requests.
//
// Kubernetes' strategic merge patch cannot do this: it confuses list items whose
// merge keys repeat, and keeps defaults whose reason has gone.
package merge

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/helmflow/helmflow/internal/kube"
)

// Input is one object in its three states.
type Input struct {
	Target, Live *unstructured.Unstructured
	// Earlier is the object as earlier revisions had it, oldest first. Without any,
	// the object is being adopted, and nothing is removed from it.
	Earlier []Form
	// OnlyChanges leaves the fields that the chart has not changed as they are in
	// the cluster, which is how Helm treats a custom resource.
	OnlyChanges bool
	// ServerSide leaves what the chart has dropped where another manager has set it too, as an apply does.
	ServerSide bool
}

// Form is an object as one revision had it.
type Form struct {
	*unstructured.Unstructured
	// Applied is false if the revision may have failed before it wrote the object.
	Applied bool
	// NameOnly says that nothing else is known of it.
	NameOnly bool
}

// Object returns the live object with what the target sets, and without what only
// earlier forms set. What others have added stays.
func Object(in Input) *unstructured.Unstructured {
	m := merger{Input: in}
	merged := &unstructured.Unstructured{Object: runtime.DeepCopyJSON(m.fields(m.root()))}
	m.resetConverted(merged)
	return merged
}

type merger struct{ Input }

func (m merger) root() place {
	root := place{schema: schemaOf(m.Target), target: canonical(m.Target), live: m.Live.Object, adopted: len(m.Earlier) == 0}
	for _, form := range m.Earlier {
		root.earlier = append(root.earlier, was{canonical(form.Unstructured), form.Applied})
	}
	return root
}

// place is one spot of the object, in each state.
type place struct {
	// path leads there in the live object.
	path         []string
	schema       schema
	target, live any
	// earlier has an entry for each form that mentions the spot, if only as null.
	earlier []was
	adopted bool
}

type was struct {
	value   any
	applied bool
}

func (p place) field(key string) place {
	below := place{
		path: append(slices.Clip(p.path), key), schema: p.schema.field(key),
		target: kube.Child(p.target, key), live: kube.Child(p.live, key), adopted: p.adopted,
	}
	for _, form := range p.earlier {
		fields, _ := form.value.(map[string]any)
		if value, ok := fields[key]; ok {
			below.earlier = append(below.earlier, was{value, form.applied})
		}
	}
	return below
}

// value returns what belongs at a place that the target mentions. Nil means nothing.
func (m merger) value(p place) any {
	_, wantsMap := p.target.(map[string]any)
	_, wantsList := p.target.([]any)
	switch {
	case m.OnlyChanges && len(p.earlier) > 0 && !slices.ContainsFunc(p.earlier, func(w was) bool { return !reflect.DeepEqual(w.value, p.target) }):
		return p.live
	case wantsMap && !p.schema.has("replace"):
		return m.fields(p)
	case wantsList && p.schema.has("merge"):
		return m.items(p)
	case m.leftToOthers(p), p.adopted && blank(p.target) && m.filledSecret(p):
		return p.live
	case p.target == nil && !p.schema.known() && !m.setBefore(p):
		return p.live // A merge patch has no way to store a null.
	case p.target == nil && m.setBefore(p):
		return m.othersPart(p)
	}
	return withoutNulls(p.target)
}

func (m merger) fields(p place) map[string]any {
	target, _ := p.target.(map[string]any)
	live, _ := p.live.(map[string]any)
	merged := make(map[string]any, len(live))
	maps.Copy(merged, live)
	for key := range live {
		if _, wanted := target[key]; !wanted && (m.setBefore(p.field(key)) || live[key] == nil && len(p.field(key).earlier) > 0) {
			if merged[key] = m.othersPart(p.field(key)); merged[key] == nil {
				delete(merged, key)
			}
		}
	}
	for key := range target {
		if merged[key] = m.value(p.field(key)); merged[key] == nil && !holdsNull(live, key) {
			delete(merged, key)
		}
	}
	if p.schema.known() && !reflect.DeepEqual(merged, live) {
		m.dropOutdated(p, merged)
	}
	return merged
}

// othersPart returns what others have added to a map or a list that the chart has dropped, or nil.
// Anything else goes whole: a part of a probe, or of a custom resource's field, may mean nothing or the wrong thing.
func (m merger) othersPart(p place) any {
	if m.filledSecret(p) {
		return p.live
	} else if p.schema.has("merge") {
		if items, _ := m.items(p).([]any); len(items) > 0 {
			return items
		}
	} else if entries, _ := p.live.(map[string]any); p.schema.known() && p.schema.goType.Kind() == reflect.Map {
		entries = maps.Clone(entries)
		maps.DeleteFunc(entries, func(key string, _ any) bool {
			return m.setBefore(p.field(key)) && !m.shared(p.field(key)) || !m.writtenBy(p.field(key), isNotHelm)
		})
		if len(entries) > 0 {
			return entries
		}
	} else if (entries == nil || !p.schema.known()) && m.shared(p) {
		return p.live
	}
	return nil
}

func holdsNull(fields map[string]any, key string) bool {
	value, ok := fields[key]
	return ok && value == nil
}

// setBefore reports whether an earlier revision has put a value at the place. Of one
// whose write may have been refused, the live object's field managers must bear that out.
func (m merger) setBefore(p place) bool {
	return slices.ContainsFunc(p.earlier, func(w was) bool {
		return w.value != nil && (w.applied || len(m.Live.GetManagedFields()) == 0 || m.writtenBy(p, m.actsForHelm))
	})
}

// leftToOthers reports whether the chart has always left the place blank, and the
// apiserver or a controller has filled it in. A person's edit is undone.
func (m merger) leftToOthers(p place) bool {
	stillBlank := p.adopted || len(p.earlier) > 0 && !slices.ContainsFunc(p.earlier, func(w was) bool { return !blank(w.value) && m.setBefore(p) })
	filledIn := p.live != nil && (!blank(p.live) || !m.setBefore(p))
	return blank(p.target) && filledIn && stillBlank && !m.writtenBy(p, ByHand) && (!p.adopted || !m.writtenBy(p, isHelm))
}

// filledSecret reports whether the place is a Secret's key to which somebody else has given a value, and no chart has.
// That may be the only copy, which no rollback brings back.
func (m merger) filledSecret(p place) bool {
	isKey := len(p.path) == 2 && p.path[0] == "data" && m.Live.GroupVersionKind().GroupKind() == kube.SecretKind
	return isKey && !blank(p.live) && m.writtenBy(p, isNotHelm) && !slices.ContainsFunc(p.earlier, func(w was) bool { return !blank(w.value) })
}

func blank(value any) bool {
	list, isList := value.([]any)
	return value == nil || value == "" || isList && len(list) == 0
}

func (m merger) writtenBy(p place, who func(metav1.ManagedFieldsEntry) bool) bool {
	return slices.ContainsFunc(writers(m.Live, p.path), who)
}

func isHelm(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == kube.FieldManager }

// ByHand reports whether a field manager stands for a person rather than for a controller. A manager
// is named after its user agent, so a console in a browser is "Mozilla".
func ByHand(entry metav1.ManagedFieldsEntry) bool {
	return strings.HasPrefix(entry.Manager, "kubectl") || slices.Contains([]string{"oc", "k9s", "dashboard", "Mozilla"}, entry.Manager)
}

func isNotHelm(entry metav1.ManagedFieldsEntry) bool { return !isHelm(entry) }

func byController(entry metav1.ManagedFieldsEntry) bool { return !isHelm(entry) && !ByHand(entry) }

// withoutNulls returns a value as a merge patch would store it.
func withoutNulls(value any) any {
	switch value := value.(type) {
	case map[string]any:
		fields := make(map[string]any, len(value))
		for key, field := range value {
			if field != nil {
				fields[key] = withoutNulls(field)
			}
		}
		return fields
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = withoutNulls(item)
		}
		return items
	}
	return value
}
