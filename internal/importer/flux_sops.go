package importer

import (
	"bytes"
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/internal/stackfile/manifest"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The import decrypts nothing. A file that SOPS has encrypted can only be named, as any change would break its checksum.

const ciphertext = "ENC[AES256_GCM,"

func isEncrypted(root *yaml.Node) bool {
	return strings.HasPrefix(yamlfile.Text(root, "sops", "mac"), "ENC[")
}

func secretData(secret node, key string) []byte {
	data, _ := base64.StdEncoding.DecodeString(yamlfile.Text(secret.Node, "data", key)) // What is no base64 holds no file.
	return data
}

// holdsCiphertext reports whether an object is encrypted, or was generated or patched from a file that is.
func holdsCiphertext(o node) bool {
	return bytes.Contains(yamlfile.Flow(o.Node), []byte(ciphertext)) || o.groupKind() == "Secret" &&
		slices.ContainsFunc(yamlfile.Entries(yamlfile.Get(o.Node, "data")), func(entry yamlfile.Entry) bool {
			return bytes.Contains(secretData(o, entry.Key.Value), []byte(ciphertext))
		})
}

// encryptedFileOf returns the SOPS file from which a secretGenerator has made a key, or "".
func encryptedFileOf(secret node, key string) string {
	ks := secret.object.owner
	if ks == nil || secret.groupKind() != "Secret" {
		return ""
	}
	root, err := yamlfile.First(secretData(secret, key))
	if err != nil || !isEncrypted(root) {
		return ""
	}
	for _, file := range slices.Sorted(maps.Keys(ks.build.Files)) {
		if documents := ks.build.Files[file]; len(documents) == 1 && isEncrypted(documents[0].Root) && bytes.Equal(asJSON(documents[0].Root), asJSON(root)) {
			return file
		}
	}
	return ""
}

// patchMetadata has a release give an encrypted document the metadata that Flux gives it.
func (r *release) patchMetadata(document manifest.Document, o node) {
	own, wanted := yamlfile.Get(document.Root, "metadata"), yamlfile.Get(o.Node, "metadata")
	target := fields{"kind": text(o.kind()), "name": text(regexp.QuoteMeta(yamlfile.Text(own, "name")))}
	changed := fields{}
	for _, key := range []string{"labels", "annotations"} {
		if value := yamlfile.Get(wanted, key); !bytes.Equal(asJSON(value), asJSON(yamlfile.Get(own, key))) {
			changed.put(key, value)
		}
	}
	if len(changed) > 0 {
		r.addMetadataPatch(target, changed)
	}
	operations := fields{}
	for _, key := range []string{"name", "namespace"} {
		value, had := yamlfile.Text(wanted, key), yamlfile.Text(own, key)
		if value != had && (had != "" || value != r.text("namespace")) {
			operations.add("list", fields{"op": text("add"), "path": text("/metadata/" + key), "value": text(value)}.node())
		}
	}
	if len(operations) > 0 {
		r.add("patches", fields{"target": target.node(), "patch": patchText(operations["list"])}.node())
	}
}

const sopsNeedsKey = "SOPS files are decrypted where helmflow runs: sops needs the key there that Flux has in the cluster"

func (n node) warnOfEncryption() {
	c := n.object.conversion
	c.warn(sopsNeedsKey)
	if n.object.substituted {
		c.warnAt(n.object.File, "Flux also substitutes ${...} and $$ in the decrypted text, and helmflow does not: check that it has none")
	}
}
