package importer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

const (
	k3sGroup    = "helm.cattle.io"
	noReinstall = "failurePolicy: reinstall is not carried over: it uninstalls a failed release, which can delete its volumes and its data. " +
		"helmflow keeps the failed revision, and the next deploy upgrades it in place"
)

var k3sReasons = map[string]string{
	"bootstrap":       "helmflow runs no Job in the cluster: deploy this release from outside, before the others",
	"backOffLimit":    "helmflow retries transient faults by itself: set retries to retry real failures too",
	"repoCAConfigMap": "put the certificates in the repository's caFile",
}

func convertK3s(c *conversion) {
	k := c.newCluster(k3sGroup)
	for _, o := range k.all(k3sGroup + "/HelmChart") {
		convertHelmChart(c, k, o)
	}
	for _, o := range k.objects {
		if o.groupKind() == k3sGroup+"/HelmChartConfig" && !k.taken[o.object] {
			k.taken[o.object] = true
			o.lose("HelmChart %s is not in the input: pass its file too; those that k3s ships are in its server/manifests directory", o.key())
		}
	}
	k.reportRest(c, k3sGroup, "HelmChart")
	c.warn("deleting a HelmChart makes k3s uninstall its release: before the first deploy, annotate each with helmcharts.helm.cattle.io/unmanaged=true")
}

func convertHelmChart(c *conversion, k *cluster, o node) {
	spec := o.get("spec")
	r := c.newRelease(o, o.key(), cmp.Or(spec.get("targetNamespace").text(), o.namespace()), o.name())
	declared := k.createsNamespace(r.text("namespace"))
	r.putFlag("createNamespace", spec.get("createNamespace").flag(false) || declared, false)
	r.putFlag("takeOwnership", spec.get("takeOwnership").flag(false), false)
	r.putFlag("wait", false, true)
	r.putTimeout(spec.get("timeout").duration())
	spec.ignore("jobImage", "helmVersion", "podSecurityContext", "securityContext")
	if driver := spec.get("driver"); cmp.Or(driver.text(), "secret") != "secret" {
		driver.lose("the storage driver is no field of a release: deploy it with HELM_DRIVER=%s", driver.text())
	}
	k3sChart(c, r, o)

	specs := []node{spec}
	if config, found := k.take(k3sGroup+"/HelmChartConfig", o.key()); found {
		specs = append(specs, config.get("spec"))
	}
	r.putMethod(k3sSetting(specs, "serverSide"), k3sSetting(specs, "forceConflicts"))
	k3sValues(c, r, specs, o.namespace())
	k3sSet(r, spec.get("set"))
	k3sFailurePolicy(c, specs)
	for _, s := range specs {
		s.loseRest(k3sReasons)
	}
}

// k3sSetting returns the HelmChartConfig's setting, or else the HelmChart's.
func k3sSetting(specs []node, key string) node {
	setting := specs[0].get(key)
	for _, spec := range specs {
		if spec.get(key).text() != "" {
			setting = spec.get(key)
		}
	}
	return setting
}

func k3sFailurePolicy(c *conversion, specs []node) {
	policy := k3sSetting(specs, "failurePolicy")
	switch policy.text() {
	case "":
		c.warn("k3s's default %s", noReinstall)
	case "reinstall":
		policy.lose(noReinstall)
	case "abort", "retry":
	default:
		policy.fail("expected reinstall, abort or retry")
	}
}

func k3sChart(c *conversion, r *release, o node) {
	spec := o.get("spec")
	chart, repo, version, access := spec.get("chart").text(), spec.get("repo").text(), spec.get("version").text(), k3sAccess(o)
	if content := spec.get("chartContent").text(); content != "" {
		r.putText("chartContent", strings.Join(strings.Fields(content), ""))
		return
	}
	r.putText("version", version)
	switch {
	case chart == "":
		spec.fail("has neither chart nor chartContent: add one")
	case strings.Contains(chart, "%{KUBERNETES_API}%"):
		r.hold(spec.get("chart"), "k3s serves this chart itself, so copy it from its server/static/charts directory and add chart: PATH")
	case strings.Contains(chart, "://"):
		r.putText("chart", chart)
		c.addAccess(o, o.name(), chart, access)
	case repo == "":
		r.hold(spec.get("chart"), "names no repository, so add repo: URL")
		r.putText("chart", chart)
	case len(access) == 0:
		r.putText("chart", chart)
		r.putText("repo", repo)
	default:
		access.putText("url", repo)
		r.putText("chart", c.addRepository(o, o.name(), access)+"/"+chart)
	}
}

func k3sAccess(o node) fields {
	spec, access := o.get("spec"), fields{}
	secrets := []string{spec.get("authSecret", "name").text(), spec.get("dockerRegistrySecret", "name").text()}
	if strings.HasPrefix(spec.get("chart").text(), "oci://") {
		slices.Reverse(secrets)
	}
	if secret := cmp.Or(secrets...); secret != "" {
		access.put("auth", fields{"secret": text(o.namespace() + "/" + secret)}.node())
	}
	access.putText("ca", spec.get("repoCA").text())
	access.putFlag("passCredentials", spec.get("authPassCredentials").flag(false), false)
	access.putFlag("insecureSkipTlsVerify", spec.get("insecureSkipTLSVerify").flag(false), false)
	access.putFlag("plainHttp", spec.get("plainHTTP").flag(false), false)
	return access
}

// k3sValues keeps k3s's order: valuesContent, values and valuesSecrets, of the HelmChart and then of its config.
func k3sValues(c *conversion, r *release, specs []node, namespace string) {
	var late []node
	for _, spec := range specs {
		hasText := r.addValuesText(spec.get("valuesContent"), c.helm)
		r.addValues(spec.get("values"))
		if hasText || !isBlank(spec.get("values").Node) {
			for _, secret := range late {
				secret.lose("k3s merges this Secret before the values of the HelmChartConfig; now it wins over them")
			}
		}
		for _, secret := range spec.get("valuesSecrets").items() {
			name, optional := r.qualify(namespace, secret.get("name").text()), secret.get("ignoreUpdates").flag(false)
			for _, key := range secret.get("keys").items() {
				entry := fields{"secret": text(name), "key": text(key.text())}
				entry.putFlag("optional", optional, false)
				entry.putFlag("afterValues", r.fields["values"] != nil, false)
				r.add("valuesFrom", entry.node())
			}
			if r.fields["values"] != nil {
				late = append(late, secret)
			}
		}
	}
}

var commaWithEscapes = regexp.MustCompile(`\\*,`)

// k3sSet passes numbers, booleans and null as --set does, and all else as --set-string, as k3s does.
func k3sSet(r *release, set node) {
	for _, key := range slices.Sorted(slices.Values(set.keys())) {
		item := set.get(key)
		value := item.text()
		if !item.exists() {
			continue // The API server drops a null.
		}
		if item.ShortTag() == "!!int" || slices.Contains([]string{"true", "false", "null"}, strings.ToLower(value)) {
			r.add("set", text(key+"="+value))
			continue
		}
		r.add("setString", text(key+"="+commaWithEscapes.ReplaceAllStringFunc(value, func(run string) string {
			return strings.Repeat(`\`, len(run)%2) + run
		})))
	}
}
