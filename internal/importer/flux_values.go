package importer

import (
	"cmp"
	"slices"
)

// fluxValues keeps references to the cluster, but copies in the ConfigMaps of
// the input where the order allows it: without Flux nothing would update them.
// For a Secret that is generated from a SOPS file, it names that file.
func fluxValues(c *conversion, k *cluster, r *release, o node) {
	references := o.get("spec", "valuesFrom").items()
	contents, files := make([]node, len(references)), make([]string, len(references))
	copying, laterDocument := true, false
	for i, reference := range slices.Backward(references) {
		if path := reference.get("targetPath"); path.text() != "" {
			if laterDocument {
				path.warn("now wins over the documents that are listed after it")
			}
			continue
		}
		source, found := k.byID[reference.get("kind").text()+" "+o.namespace()+"/"+reference.get("name").text()]
		if key := cmp.Or(reference.get("valuesKey").text(), "values.yaml"); found && copying {
			if files[i] = encryptedFileOf(source, key); files[i] != "" || source.groupKind() == "ConfigMap" && !holdsCiphertext(source) {
				contents[i] = source.get("data", key)
			}
		}
		copying, laterDocument = contents[i].exists(), true
	}
	for i, reference := range references {
		if reference.ignore("literal", "optional"); !contents[i].exists() {
			fluxReference(r, reference, o.ownNamespace())
			fluxReferredDocuments(c, k, r, reference, o.namespace())
		} else if k.taken[contents[i].object] = true; files[i] != "" {
			r.add("values", text(localPath(files[i])))
			c.warn(sopsNeedsKey)
		} else {
			fluxCopy(c, r, contents[i])
		}
	}
	r.addValues(o.get("spec", "values"))
}

// valuesSources are the fields of valuesFrom, by the kinds that they read.
var valuesSources = map[string]string{"ConfigMap": "configMap", "Secret": "secret"}

func fluxReference(r *release, reference node, namespace string) {
	source, known := valuesSources[reference.get("kind").text()]
	if !known {
		reference.get("kind").fail("expected ConfigMap or Secret")
	}
	entry := fields{source: text(r.qualify(namespace, reference.get("name").text()))}
	entry.putText("key", reference.get("valuesKey").text())
	entry.putText("targetPath", reference.get("targetPath").text())
	entry.putFlag("optional", reference.get("optional").flag(false), false)
	if entry["targetPath"] != nil && !reference.get("literal").flag(false) {
		reference.get("targetPath").warn("gets the content as a string; Flux reads it as for --set, which makes numbers, booleans and {lists} and strips quotes")
	}
	r.add("valuesFrom", entry.node())
}
