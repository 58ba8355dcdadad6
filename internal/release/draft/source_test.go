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
