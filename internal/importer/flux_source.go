package importer

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/Masterminds/semver/v3"
)

func fluxChart(c *conversion, k *cluster, r *release, o node) {
	reference, template := o.get("spec", "chartRef"), o.get("spec", "chart")
	if !reference.exists() {
		if !template.exists() {
			o.get("spec").fail("has neither chart nor chartRef: if this is a patch, name the directory of its kustomization")
			return
		}
		template.ignore("metadata")
		fluxChartSpec(c, k, r, template.get("spec"), o.namespace())
		return
	}
	switch source, found := fluxSource(k, r, reference, o.namespace()); {
	case !found:
	case source.groupKind() == fluxSourceGroup+"/OCIRepository":
		fluxOCIChart(c, r, source)
	case source.groupKind() == fluxSourceGroup+"/HelmChart":
		fluxChartSpec(c, k, r, source.get("spec"), source.namespace())
		source.get("spec").loseRest(fluxReasons)
	default:
		r.hold(reference, "helmflow takes charts from Helm repositories, OCI registries and local paths only, so add its chart")
	}
}

func fluxSource(k *cluster, r *release, reference node, namespace string) (node, bool) {
	reference.ignore("apiVersion")
	kind, key := reference.get("kind").text(), cmp.Or(reference.get("namespace").text(), namespace)+"/"+reference.get("name").text()
	source, found := k.take(fluxSourceGroup+"/"+kind, key)
	if !found {
		r.hold(reference, "%s %s is not in the input, so pass its file too", kind, key)
	} else {
		r.holdForUnknown(source.get("spec"), nowhere)
	}
	return source, found
}

func fluxChartSpec(c *conversion, k *cluster, r *release, spec node, namespace string) {
	spec.ignore("interval", "reconcileStrategy", "ignoreMissingValuesFiles")
	chart, version, reference := spec.get("chart").text(), spec.get("version").text(), spec.get("sourceRef")
	files := append(spec.get("valuesFiles").items(), spec.get("valuesFile"))
	if reference.get("kind").text() != "HelmRepository" {
		fluxCheckoutChart(c, r, fluxCheckoutOf(c, k, reference, namespace), chart, reference, files)
		return
	}
	for _, file := range files {
		if name := file.text(); name != "" && filepath.Clean(name) != "values.yaml" {
			r.hold(file, "a values file inside a remote chart cannot be named, so copy it out and list it under values")
		}
	}
	source, found := fluxSource(k, r, reference, namespace)
	if !found {
		return
	}
	repository := fluxAccess(source)
	repository.put("url", source.get("spec", "url").scalar())
	r.putText("chart", c.addRepository(source, source.name(), repository)+"/"+chart)
	if version != "*" {
		r.put("version", spec.get("version").scalar())
	}
	source.get("spec").loseRest(fluxReasons)
}

// fluxCheckoutOf returns the directory in which to look for the charts of a source.
func fluxCheckoutOf(c *conversion, k *cluster, reference node, namespace string) string {
	if reference.object.owner == nil && len(c.options.Sources) == 0 {
		return "."
	}
	namespace, name := cmp.Or(reference.get("namespace").text(), namespace), reference.get("name").text()
	return cmp.Or(c.checkouts.dirOf(namespace, name, k.byID[fluxSourceGroup+"/"+reference.get("kind").text()+" "+namespace+"/"+name]), ".")
}

// fluxCheckoutChart takes a chart of a Git repository or a bucket from a directory, if it is there.
func fluxCheckoutChart(c *conversion, r *release, dir, chart string, reference node, valuesFiles []node) {
	reference.whole()
	if _, err := os.Stat(filepath.Join(dir, chart, "Chart.yaml")); err != nil {
		r.hold(reference, "helmflow does not fetch from a %s, so check it out and pass --source %s=DIR, or add chart: PATH", reference.get("kind").text(), reference.get("name").text())
	} else {
		r.putText("chart", localPath(filepath.Join(dir, chart)))
		reference.warn("the chart is taken from %s in the working directory: check that this is the same source and revision", r.text("chart"))
	}
	for _, file := range valuesFiles {
		if name := filepath.Join(dir, file.text()); name != filepath.Clean(dir) && name != filepath.Join(dir, chart, "values.yaml") {
			r.add("values", text(localPath(name)))
			fluxFileDocuments(c, r, file, name)
		}
	}
}

func fluxOCIChart(c *conversion, r *release, source node) {
	spec := source.get("spec")
	url := strings.TrimSuffix(spec.get("url").text(), "/")
	digest, versions, tag := spec.get("ref", "digest").text(), spec.get("ref", "semver").text(), spec.get("ref", "tag").text()
	if r.put("chart", spec.get("url").scalar()); r.text("chart") != url {
		r.putText("chart", url)
	}
	// A registry's tags cannot hold "+", for which Helm writes "_".
	version := strings.ReplaceAll(tag, "_", "+")
	switch _, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); {
	case digest != "":
		r.putText("chart", url+"@"+digest)
	case versions != "":
		r.put("version", spec.get("ref", "semver").scalar())
	case err == nil && version == tag:
		r.put("version", spec.get("ref", "tag").scalar())
	case err == nil:
		r.putText("version", version)
	default:
		r.putText("chart", url+":"+cmp.Or(tag, "latest"))
	}
	spec.ignore("layerSelector", "ignore")
	c.addAccess(source, source.name(), url, fluxAccess(source))
	spec.loseRest(fluxReasons)
}

// fluxAccess converts what HelmRepository and OCIRepository share.
func fluxAccess(source node) fields {
	spec, access := source.get("spec"), fields{}
	spec.ignore("interval", "timeout", "type", "accessFrom")
	login, certificates := spec.get("secretRef", "name").text(), spec.get("certSecretRef", "name").text()
	if secret := cmp.Or(login, certificates); secret != "" {
		access.put("auth", fields{"secret": text(strings.TrimPrefix(source.ownNamespace()+"/"+secret, "/"))}.node())
		if source.ownNamespace() == "" {
			source.get("metadata", "namespace").lose("%s; Secret %s is looked for in each release's namespace", noNamespace, secret)
		}
		if certificates != "" && certificates != secret {
			spec.get("certSecretRef").lose("a repository has one Secret: add ca.crt, tls.crt and tls.key to %s", secret)
		}
	}
	if provider := spec.get("provider"); cmp.Or(provider.text(), "generic") != "generic" {
		provider.lose("helmflow does not log in to clouds: use Docker's credential helper, or auth")
	}
	if spec.get("suspend").flag(false) {
		spec.get("suspend").lose("a source cannot be suspended: pin the version that is deployed")
	}
	access.putFlag("passCredentials", spec.get("passCredentials").flag(false), false)
	access.putFlag("plainHttp", spec.get("insecure").flag(false), false)
	return access
}

// localPath writes a path so that a stack file takes it for one.
func localPath(path string) string {
	if filepath.IsAbs(path) || strings.HasPrefix(path, ".") {
		return filepath.ToSlash(path)
	}
	return "./" + filepath.ToSlash(path)
}
