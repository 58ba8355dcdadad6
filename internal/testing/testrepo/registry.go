package testrepo

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/helmflow/helmflow/internal/chart/pack"
)

const manifestType = "application/vnd.oci.image.manifest.v1+json"

type registryStore struct{ http.Handler }

func newRegistryStore() registryStore {
	return registryStore{registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
}

// add pushes what "helm push" would.
func (s registryStore) add(chart *Chart, provenance []byte) error {
	base := "/v2/charts/" + chart.Name
	var descriptors []string
	for _, blob := range []struct {
		mediaType string
		data      []byte
	}{
		{"application/vnd.cncf.helm.config.v1+json", fmt.Appendf(nil, `{"apiVersion":"v2","name":%q,"version":%q}`, chart.Name, chart.Version)},
		{"application/vnd.cncf.helm.chart.content.v1.tar+gzip", chart.Archive},
		{"application/vnd.cncf.helm.chart.provenance.v1.prov", provenance},
	} {
		if blob.data == nil {
			continue
		}
		digest := pack.Digest(blob.data)
		if err := s.send(http.MethodPost, base+"/blobs/uploads/?digest="+digest, blob.mediaType, blob.data); err != nil {
			return err
		}
		descriptors = append(descriptors, fmt.Sprintf(`{"mediaType":%q,"digest":%q,"size":%d}`, blob.mediaType, digest, len(blob.data)))
	}
	manifest := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s]}`,
		manifestType, descriptors[0], strings.Join(descriptors[1:], ","))
	chart.ManifestDigest = pack.Digest(manifest)
	return s.send(http.MethodPut, base+"/manifests/"+strings.ReplaceAll(chart.Version, "+", "_"), manifestType, manifest)
}

func (s registryStore) send(method, target, mediaType string, body []byte) error {
	request := httptest.NewRequest(method, target, bytes.NewReader(body))
	request.Header.Set("Content-Type", mediaType)
	reply := httptest.NewRecorder()
	s.ServeHTTP(reply, request)
	if reply.Code != http.StatusCreated {
		return fmt.Errorf("%s %s: %d %s", method, target, reply.Code, reply.Body)
	}
	return nil
}

// Index has a registry serve, under a tag, an image index of the manifests that some references lead to.
func (r *Repo) Index(name, tag string, references ...string) {
	r.t.Helper()
	const indexType = "application/vnd.oci.image.index.v1+json"
	base := "/v2/charts/" + name + "/manifests/"
	var listed []string
	for _, reference := range references {
		reply := httptest.NewRecorder()
		r.store.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, base+reference, nil))
		listed = append(listed, fmt.Sprintf(`{"mediaType":%q,"digest":%q,"size":%d}`, manifestType, pack.Digest(reply.Body.Bytes()), reply.Body.Len()))
	}
	index := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,"manifests":[%s]}`, indexType, strings.Join(listed, ","))
	must(r.t, registryStore{r.store}.send(http.MethodPut, base+tag, indexType, index))
}
