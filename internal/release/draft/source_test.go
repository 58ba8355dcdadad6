package draft

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/helmflow/helmflow/api"
)

// Records hold the digest. If its form changed, every release would be upgraded once for nothing.
func TestDigestKeepsItsStoredForm(t *testing.T) {
	spec := api.Release{Name: "api", Namespace: "shop", Policy: api.Policy{Retries: 3}, Images: []api.Image{{Name: "a", NewTag: "2"}}, Patches: []api.Patch{{Patch: "p"}}}
	got, err := digest("sha256:c", map[string]any{"b": int64(1000000), "a": nil}, spec, api.HelmOptions{Labels: map[string]string{"k": "v"}})
	const hashed = `{"chart":"sha256:c","namespace":"shop","values":{"a":null,"b":1000000},"patches":[{"patch":"p"}],` +
		`"images":[{"name":"a","newTag":"2"}],"helm":{"labels":{"k":"v"}}}` + "\n"
	if want := fmt.Sprintf("v1:%x", sha256.Sum256([]byte(hashed))); err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestOnlyWhatChangesTheManifestChangesTheDigest(t *testing.T) {
	images := []api.Image{{Name: "a", NewTag: "2"}}
	for name, c := range map[string]struct {
		policy  api.Policy
		images  []api.Image
		changes bool
	}{
		"Helm 3, spelt out":           {api.Policy{HelmVersion: api.Helm3, PostRenderHooks: new(false)}, images, false},
		"the method":                  {api.Policy{ServerSideApply: api.ServerSideTrue, ForceConflicts: true}, images, false},
		"hooks, with nothing to pass": {api.Policy{PostRenderHooks: new(true)}, nil, false},
		"hooks, with images":          {api.Policy{PostRenderHooks: new(true)}, images, true},
		"Helm 4":                      {api.Policy{HelmVersion: api.Helm4}, nil, true},
	} {
		before, _ := digest("sha256:c", nil, api.Release{Images: c.images}, api.HelmOptions{})
		if after, err := digest("sha256:c", nil, api.Release{Images: c.images, Policy: c.policy.WithDefaults()}, api.HelmOptions{}); err != nil || (after != before) != c.changes {
			t.Errorf("%s: got %s after %s, %v", name, after, before, err)
		}
	}
}
