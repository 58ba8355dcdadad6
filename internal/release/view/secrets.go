package view

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/values"
)

// Secrets gathers what a release's steps have read or rendered, which the cluster may not hold yet.
// Most releases never have a message, so nothing is parsed until one does.
type Secrets struct {
	// Run has all that the cluster does hold. It is nil where there is no cluster.
	Run *RunSecrets

	mu     sync.Mutex
	helm   api.HelmVersion
	layers []api.Values
	texts  []string
	// lookedUp names the Secrets that the texts are from.
	lookedUp []string
	records  map[int]*record.Body
	built    *redact.Masker
	// foreign has the secrets in what the release adopts or has written over, which no revision has.
	foreign redact.Masker
}

// SetLayers takes note of the values.
func (s *Secrets) SetLayers(helm api.HelmVersion, layers []api.Values) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.helm, s.layers, s.built = helm, layers, nil
}

// AddLookedUp takes note of the Secrets that templates have looked up, by NAMESPACE/NAME.
func (s *Secrets) AddLookedUp(found map[string][]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, texts := range found {
		s.lookedUp, s.texts, s.built = append(s.lookedUp, name), append(s.texts, texts...), nil
	}
}

// LookedUp names those Secrets, or the first of them, so that another worker can read them too.
func (s *Secrets) LookedUp() []string {
	const most = 100
	s.mu.Lock()
	defer s.mu.Unlock()
	names := slices.Compact(slices.Sorted(slices.Values(s.lookedUp)))
	return names[:min(len(names), most)]
}

// AddRecord takes note of a revision's values and Secrets.
func (s *Secrets) AddRecord(body *record.Body) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.records == nil {
		s.records = map[int]*record.Body{}
	}
	if known := s.records[body.Revision]; known == nil || known.Manifest != body.Manifest {
		s.records[body.Revision], s.built = body, nil
	}
}

// AddForeign takes note of the secrets in a live object.
func (s *Secrets) AddForeign(live *unstructured.Unstructured) { s.foreign.Object(live) }

// addDisplaced takes note of what an undoing puts back.
func (s *Secrets) addDisplaced(d apply.Displaced) {
	back := &unstructured.Unstructured{Object: map[string]any{}}
	_ = json.Unmarshal(d.Back, &back.Object) // There may be only values.
	back.SetKind(d.Kind)
	s.foreign.Object(back)
	for _, data := range []map[string]string{d.Values, d.Dropped} {
		_ = unstructured.SetNestedStringMap(back.Object, data, "data") // That is at the top.
		s.foreign.Object(back)
	}
}

func (s *Secrets) masker(spec api.Release) *redact.Masker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.built != nil {
		return s.built
	}
	s.built = &redact.Masker{}
	if s.Run != nil {
		s.built.Also = s.Run.masker()
	}
	s.built.Name(spec.Name)
	s.built.Name(spec.Namespace)
	for _, value := range spec.Provenance.Vars {
		s.built.Name(value)
	}
	s.addFetched(s.built, func(api.Values) bool { return true })
	for _, body := range s.records {
		addRecord(s.built, body, func(string) bool { return true })
	}
	return s.built
}

// Sensitive returns a masker of only what came from a secret source, for output
// that exists to show the other values. It also knows the foreign secrets, even those that are found later.
func (s *Secrets) Sensitive() *redact.Masker {
	s.mu.Lock()
	defer s.mu.Unlock()
	masker := &redact.Masker{Also: &s.foreign}
	s.addFetched(masker, func(layer api.Values) bool { return layer.Sensitive })
	return masker
}

// ForDiffs is Sensitive with the Secrets of all revisions that have been read or rendered, as other objects may repeat their values.
func (s *Secrets) ForDiffs() *redact.Masker {
	masker := s.Sensitive()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, body := range s.records {
		for _, object := range objectsIn(body, func(document string) bool { return strings.Contains(document, "Secret") }) {
			if object.GetKind() == "Secret" {
				masker.Object(object)
			}
		}
	}
	return masker
}

// MaskLookedUp reads the live Secrets that LookedUp has named. Where the names are not known, it reads those of the
// release's namespace. What may not be read is left out.
func (v *View) MaskLookedUp(ctx context.Context, names []string) error {
	return kube.Each(len(names), func(i int) error {
		namespace, name, named := strings.Cut(names[i], "/")
		list := &corev1.SecretList{}
		var err error
		switch secrets := v.Cluster.Typed.CoreV1().Secrets; {
		case !named:
			list, err = secrets(v.Spec.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type!=helm.sh/release.v1"})
		case !strings.HasPrefix(name, "sh.helm.release."):
			var secret *corev1.Secret
			if secret, err = secrets(namespace).Get(ctx, name, metav1.GetOptions{}); err == nil {
				list.Items = append(list.Items, *secret)
			}
		}
		if err != nil {
			return ofTheRoad(err)
		}
		for _, secret := range list.Items {
			for _, value := range secret.Data {
				v.Secrets.foreign.Text(string(value))
				v.Secrets.foreign.Text(strings.TrimSpace(string(value)))
			}
		}
		return nil
	})
}

func (s *Secrets) addFetched(masker *redact.Masker, wanted func(api.Values) bool) {
	for _, layer := range s.layers {
		if wanted(layer) {
			addLayer(masker, s.helm, layer)
		}
	}
	for _, text := range s.texts {
		masker.Text(text)
	}
}

func addLayer(masker *redact.Masker, helm api.HelmVersion, layer api.Values) {
	tree, _ := values.Merge(helm, []api.Values{layer}) // A layer that does not parse is never quoted.
	masker.Tree(tree)
}

// addRecord adds a revision's values, and the objects in those of its documents that are wanted.
func addRecord(masker *redact.Masker, body *record.Body, wanted func(document string) bool) {
	var config map[string]any
	_ = json.Unmarshal(body.Config(), &config) // A record may have no values.
	masker.Tree(config)
	masker.Passwords(body.Defaults())
	for _, object := range objectsIn(body, wanted) {
		masker.Object(object)
	}
}

// objectsIn returns the objects in those documents of a revision's manifest and hooks that are wanted.
func objectsIn(body *record.Body, wanted func(document string) bool) (all []*unstructured.Unstructured) {
	documents := strings.Split(body.Manifest, "\n---\n")
	for _, hook := range body.Hooks {
		documents = append(documents, hook.Manifest)
	}
	for _, document := range documents {
		if !wanted(document) {
			continue
		}
		objects, _ := kube.Parse(document) // What does not parse is never sent, and so never quoted.
		all = append(all, objects...)
	}
	return all
}
