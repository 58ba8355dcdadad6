package testrepo

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/yaml"
)

type indexStore struct {
	mu      sync.Mutex
	entries map[string][]indexEntry
	files   map[string][]byte
}

type indexEntry struct {
	APIVersion string   `json:"apiVersion"`
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	Digest     string   `json:"digest"`
	URLs       []string `json:"urls"`
}

func newIndexStore() *indexStore {
	return &indexStore{
		entries: map[string][]indexEntry{},
		files:   map[string][]byte{"index.yaml": []byte("apiVersion: v1\nentries: {}\n")},
	}
}

func (s *indexStore) add(chart *Chart, provenance []byte) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	others := slices.DeleteFunc(s.entries[chart.Name], func(entry indexEntry) bool { return entry.Version == chart.Version })
	s.entries[chart.Name] = append(others, indexEntry{
		APIVersion: "v2", Name: chart.Name, Version: chart.Version,
		Digest: strings.TrimPrefix(chart.Digest, "sha256:"), URLs: []string{chart.FileName()},
	})
	s.files[chart.FileName()], s.files[chart.FileName()+".prov"] = chart.Archive, provenance
	s.files["index.yaml"], err = yaml.Marshal(struct {
		APIVersion string                  `json:"apiVersion"`
		Entries    map[string][]indexEntry `json:"entries"`
	}{"v1", s.entries})
	return err
}

func (s *indexStore) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	s.mu.Lock()
	data := s.files[strings.TrimPrefix(request.URL.Path, "/charts/")]
	s.mu.Unlock()
	if data == nil {
		http.NotFound(w, request)
		return
	}
	_, _ = w.Write(data)
}
