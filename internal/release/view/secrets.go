package view

import (
	"encoding/json"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/values"
)

// Secrets gathers what a release's messages must not show. Most releases never
// have a message, so nothing is parsed until one does.
type Secrets struct {
	mu      sync.Mutex
	helm    api.HelmVersion
	layers  []api.Values
	texts   []string
	records map[int]*record.Body
	built   *redact.Masker
}

// SetLayers takes note of the values.
func (s *Secrets) SetLayers(helm api.HelmVersion, layers []api.Values) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.helm, s.layers, s.built = helm, layers, nil
}

// AddTexts takes note of what templates have looked up.
func (s *Secrets) AddTexts(texts []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.texts, s.built = append(s.texts, texts...), nil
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

func (s *Secrets) masker(spec api.Release) *redact.Masker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.built != nil {
		return s.built
	}
	s.built = &redact.Masker{}
	s.built.Name(spec.Name)
	s.built.Name(spec.Namespace)
	for _, value := range spec.Provenance.Vars {
		s.built.Name(value)
	}
	s.addFetched(s.built, func(api.Values) bool { return true })
	for _, body := range s.records {
		var config map[string]any
		_ = json.Unmarshal(body.Config(), &config) // A record may have no values.
		s.built.Tree(config)
		addObjects(s.built, body)
	}
	return s.built
}

// Sensitive returns a masker of only what came from a secret source, for diffs,
// which exist to show the other values.
func (s *Secrets) Sensitive() *redact.Masker {
	s.mu.Lock()
	defer s.mu.Unlock()
	masker := &redact.Masker{}
	s.addFetched(masker, func(layer api.Values) bool { return layer.Sensitive })
	return masker
}

func (s *Secrets) addFetched(masker *redact.Masker, wanted func(api.Values) bool) {
	for _, layer := range s.layers {
		if wanted(layer) {
			tree, _ := values.Merge(s.helm, []api.Values{layer}) // A layer that does not parse is never quoted.
			masker.Tree(tree)
		}
	}
	for _, text := range s.texts {
		masker.Text(text)
	}
}

func addObjects(masker *redact.Masker, body *record.Body) {
	objects, _ := body.Objects() // What does not parse is never sent, and so never quoted.
	for _, object := range objects {
		masker.Object(object)
	}
	for _, hook := range body.Hooks {
		objects, _ := kube.Parse(hook.Manifest)
		for _, object := range objects {
			masker.Object(object)
		}
	}
}
