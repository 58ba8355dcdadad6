package importer

import (
	"bytes"
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

var helmfileReasons = map[string]string{
	"hooks":        "helmflow runs no commands: run them in the pipeline, or make them hooks of the chart",
	"args":         "helmflow does not run the Helm CLI: use the release's fields",
	"syncArgs":     "helmflow does not run the Helm CLI: use the release's fields",
	"postRenderer": "a stack file runs no programs: use patches and images",
	"transformers": "use patches and images",
	"dependencies": "add them to the chart's Chart.yaml, or make each a release",
	"reuseValues":  "a stack file states all values, and reuses none: copy those that only the cluster has from helm get values",
	"managed":      "helmflow does not log in to clouds: use Docker's credential helper, or auth",
}

// helmfileState is one document of the output of helmfile build.
type helmfileState struct {
	node
	c *conversion
	// dir is where its paths start, from the working directory.
	dir string
	// environments are those that helmfile may have built this for.
	environments []string
	// repositories maps their names here to their names in the stack.
	repositories map[string]string
	// flags are the settings that args and syncArgs give, by their keys in a release.
	flags map[string]node
}

func convertHelmfile(c *conversion) {
	c.environment = cmp.Or(c.options.HelmfileEnvironment, environmentName)
	environments := helmfileEnvironments(c)
	var previous []*release
	for _, o := range c.objects {
		if yamlfile.Get(o.Node, "filepath") == nil || yamlfile.Get(o.Node, "renderedvalues") == nil {
			o.fail("is not the output of helmfile build: run helmfile build --embed-values | helmflow import helmfile -")
			continue
		}
		s := helmfileState{node: o, c: c, dir: helmfileDir(o), environments: environments, repositories: map[string]string{}, flags: map[string]node{}}
		if releases := s.convert(); len(releases) > 0 {
			runAfter(releases, previous)
			previous = releases
		}
	}
	c.warn("helmfile build prints resolved secrets as plain text, and they are now in the stack file: before you commit it, move them to SOPS files or valuesFrom")
	if c.kubeContext != "" {
		c.warn("helmfile names the kube context %s, which the stack keeps in an environment: deploy with -e %s", c.kubeContext, c.environment)
	}
}

// helmfileDir reads the comment that helmfile puts above each document, the only place with its whole path.
func helmfileDir(o node) string {
	dir, line := ".", 0
	for text := range bytes.Lines(o.object.conversion.texts[o.object.File]) {
		if line++; line >= o.Line {
			break
		}
		if path, found := bytes.CutPrefix(bytes.TrimSpace(text), []byte("#  Source: ")); found {
			dir = filepath.Dir(string(path))
		}
	}
	target, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return "." // The output was made on another machine.
	}
	here, _ := os.Getwd()
	here, _ = filepath.EvalSymlinks(here)
	if relative, err := filepath.Rel(here, target); err == nil {
		return relative
	}
	return target
}

func (s helmfileState) path(written string) string {
	if written == "" || filepath.IsAbs(written) {
		return written
	}
	return localPath(filepath.Join(s.dir, written))
}

// runAfter keeps helmfile's order between files, which no needs state.
func runAfter(releases, previous []*release) {
	needed := map[string]bool{}
	for _, r := range previous {
		for _, need := range r.needs {
			needed[need.key] = true
		}
	}
	for _, r := range releases {
		if len(r.needs) > 0 {
			continue
		}
		for _, last := range previous {
			if !needed[last.key] {
				r.needs = append(r.needs, need{last.key, r.from})
				r.from.object.conversion.warn("each helmfile's releases need those of the file before it, to keep the order: remove the needs that are not real")
			}
		}
	}
}

func (s helmfileState) convert() []*release {
	// These have had their effect on the releases already, or only concern other commands.
	s.ignore("filepath", "helmBinary", "kustomizeBinary", "values", "environments", "bases", "helmfiles", "commonLabels", "templates",
		"defaultInherit", "renderedvalues", "missingFileHandler", "missingFileHandlerConfig", "apiVersions", "kubeVersion", "lockFilePath")
	s.get("helmDefaults").ignore(helmfileToolSettings...)
	for _, repository := range s.get("repositories").items() {
		s.convertRepository(repository)
	}
	first, specs := len(s.c.releases), s.get("releases").items()
	if len(specs) > 0 {
		// Helm gets args last, so they win.
		s.convertArgs(s.get("helmDefaults", "syncArgs"))
		s.convertArgs(s.get("helmDefaults", "args"))
	}
	for _, spec := range specs {
		s.convertRelease(spec)
	}
	if len(s.c.releases) == first {
		s.ignore("helmDefaults", "namespace", "kubeContext", "chart")
	}
	s.loseRest(helmfileReasons)
	return slices.Clone(s.c.releases[first:])
}

func (s helmfileState) convertRepository(spec node) {
	name, url, f := spec.get("name").text(), spec.get("url").text(), fields{}
	if spec.get("oci").flag(false) {
		url = "oci://" + strings.TrimPrefix(url, "oci://")
	}
	f.putText("url", url)
	for _, key := range []string{"caFile", "certFile", "keyFile"} {
		f.putText(key, s.path(spec.get(key).text()))
	}
	f.putFlag("passCredentials", spec.get("passCredentials").flag(false), false)
	f.putFlag("plainHttp", spec.get("plainHttp").flag(false), false)
	f.putFlag("insecureSkipTlsVerify", spec.get("skipTLSVerify").flag(false), false)
	if spec.get("username").text()+spec.get("password").text() != "" {
		// helmfile reads these variables too.
		prefix := strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(name))
		f.put("auth", fields{"usernameEnv": text(prefix + "_USERNAME"), "passwordEnv": text(prefix + "_PASSWORD")}.node())
		s.c.warn("the credentials of repository %s were left out: export %s_USERNAME and %s_PASSWORD", name, prefix, prefix)
	}
	s.repositories[name] = s.c.addRepository(spec, name, f)
}

func (s helmfileState) convertRelease(spec node) {
	kubeContext := s.kubeContext(spec)
	if len(s.c.releases) == 0 {
		s.c.kubeContext = kubeContext
	} else if kubeContext != s.c.kubeContext {
		spec.get("kubeContext").lose("release %s is for another cluster than the first release, and is left out: import each cluster apart, with helmfile's --selector", spec.get("name").text())
		spec.whole()
		return
	}
	namespace, name := cmp.Or(s.get("namespace").text(), spec.get("namespace").text()), spec.get("name").text()
	r := s.c.newRelease(spec, namespace+"/"+name, namespace, name)
	for _, item := range spec.get("needs").items() {
		parts := append([]string{namespace}, strings.Split(item.text(), "/")...)
		r.needs = append(r.needs, need{strings.Join(parts[len(parts)-2:], "/"), item})
	}
	labels := fields{}
	for _, key := range spec.get("labels").keys() {
		if value := spec.get("labels", key).text(); !slices.Contains([]string{"name", "namespace", "chart"}, key) {
			labels[key] = text(value)
		}
	}
	r.put("labels", labels.node())
	s.convertPolicy(r, spec)
	s.convertChart(r, spec)
	s.convertValues(r, spec)
	s.convertPatches(r, spec)
	if installed := spec.get("installed").flag(true); !s.enabled(spec.get("condition")) {
		r.putText("state", string(api.StateIgnored))
	} else if !installed {
		r.putText("state", string(api.StateAbsent))
	}
}

// enabled evaluates a condition against the environment's values.
func (s helmfileState) enabled(condition node) bool {
	switch path := condition.text(); strings.ToLower(path) {
	case "", "true":
		return true
	case "false":
		return false
	default:
		value := yamlfile.Get(s.Node, append([]string{"renderedvalues"}, strings.Split(path, ".")...)...)
		return value != nil && value.ShortTag() == "!!bool" && value.Value == "true"
	}
}
