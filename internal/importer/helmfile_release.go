package importer

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// helmfileToolSettings change how helmfile diffs, logs or prepares, or have been resolved; not what it deploys.
var helmfileToolSettings = strings.Fields(`diffArgs templateArgs skipDeps skipRefresh suppressOutputLineRegex suppressDiff
	disableAutoDetectedKubeVersionForDiff disableValidation disableValidationOnInstall waitRetries deleteWait unitTests
	apiVersions kubeVersion missingFileHandler missingFileHandlerConfig chartPath inherit valuesTemplate setTemplate
	verifyTemplate waitTemplate installedTemplate conditionTemplate`)

// setting returns what a flag in args says, or else a release's own setting, or else that of helmDefaults.
func (s helmfileState) setting(spec node, key string) node {
	s.get("helmDefaults").ignore(key)
	if flag, given := s.flags[key]; given {
		spec.ignore(key)
		return flag
	}
	return written(spec.get(key), s.get("helmDefaults", key))
}

// word is setting for a key whose empty text helmfile takes for unset.
func (s helmfileState) word(spec node, key string) node {
	if setting := s.setting(spec, key); setting.text() != "" {
		return setting
	}
	return s.get("helmDefaults", key)
}

func (s helmfileState) convertPolicy(r *release, spec node) {
	spec.ignore(helmfileToolSettings...)
	on := func(key string) bool { return s.setting(spec, key).flag(false) }
	atomic, rollback, wait := on("atomic"), on("rollbackOnFailure"), on("wait")
	if rollback {
		s.setting(spec, "rollbackOnFailure").isForHelm4()
	}
	if atomic || rollback {
		wait = true
		r.putText("onInstallFailure", string(api.FailureUninstall))
		r.putText("onUpgradeFailure", string(api.FailureRollback))
	}
	r.putFlag("wait", wait, true)
	r.putFlag("waitForJobs", on("waitForJobs") && wait, false)
	r.putFlag("createNamespace", s.setting(spec, "createNamespace").flag(true), false)
	s.convertMethod(r, spec)
	s.convertTrackMode(r, spec)
	for _, key := range []string{"cleanupOnFail", "takeOwnership", "skipSchemaValidation", "verify"} {
		r.putFlag(key, on(key), false)
	}
	if on("skipCRDs") {
		r.putText("crds", string(api.CRDsSkip))
	}
	r.putText("keyring", s.path(s.setting(spec, "keyring").text()))
	r.putTimeout(s.setting(spec, "timeout").duration())
	r.putNumber("maxHistory", s.setting(spec, "historyMax").number(10), 10)
}

func (s helmfileState) convertMethod(r *release, spec node) {
	r.putMethod(s.word(spec, "serverSide"), s.setting(spec, "forceConflicts"))
	switch force := s.setting(spec, "force"); {
	case !force.flag(false):
	case r.text("serverSideApply") == string(api.ServerSideTrue), r.text("forceConflicts") != "":
		force.lose("a server-side apply cannot replace objects, and Helm refuses the two together: release %s is written without forceReplace", r.text("name"))
	default:
		r.putFlag("forceReplace", true, false)
	}
}

func (s helmfileState) convertTrackMode(r *release, spec node) {
	switch mode := s.word(spec, "trackMode"); mode.text() {
	case "", "helm":
	case "helm-legacy":
		if mode.isForHelm4(); r.text("wait") == "" {
			mode.warn(noLegacyWait)
		}
	default:
		mode.lose(noSuchSetting)
	}
}

func (s helmfileState) convertChart(r *release, spec node) {
	chart := cmp.Or(s.get("chart").text(), spec.get("chart").text(), spec.get("directory").text())
	version := spec.get("version").text()
	if s.setting(spec, "devel").flag(false) {
		version = cmp.Or(version, ">0.0.0-0")
	}
	repository, name, _ := strings.Cut(chart, "/")
	info, missing := os.Stat(s.path(chart))
	_, noChart := os.Stat(filepath.Join(s.path(chart), "Chart.yaml"))
	switch {
	case s.repositories[repository] != "":
		chart = s.repositories[repository] + "/" + name
	case strings.Contains(chart, "://"):
	case missing == nil && info.IsDir() && noChart != nil:
		r.add("manifests", text(s.path(chart)))
		return
	case missing == nil, strings.HasPrefix(chart, "."), filepath.IsAbs(chart):
		chart, version = s.path(chart), ""
	case name != "":
		s.c.helmRepositories = append(s.c.helmRepositories, repository)
		s.c.warn("helmfile does not declare the repository %s: add it under repositories, unless helm repo list has it wherever you deploy", repository)
	}
	r.putText("chart", chart)
	r.putText("version", version)
}

// valsReference is a secret that helmfile looks up only when it deploys.
var valsReference = regexp.MustCompile(`ref\+[a-z0-9]+://`)

func (s helmfileState) convertValues(r *release, spec node) {
	prefix := spec.get("valuesPathPrefix").text()
	for _, entry := range append(spec.get("values").items(), spec.get("secrets").items()...) {
		switch {
		case !entry.exists():
		case entry.Kind != yaml.ScalarNode && yamlfile.Get(entry.Node, "sops", "mac") != nil:
			r.hold(entry, "helmfile build embeds a SOPS file still encrypted, so list the file itself under values")
		case entry.Kind != yaml.ScalarNode:
			r.addValues(entry)
			warnOfBooleanWords(entry)
			if s.c.helm == api.Helm4 {
				s.c.warn("helmfile build --embed-values keeps only the first YAML document of a values file, where Helm 4 merges all: if a file has several, list the file itself under values")
			}
		case strings.HasSuffix(entry.text(), ".gotmpl"):
			r.hold(entry, "is a template, so run helmfile build with --embed-values")
		default:
			r.add("values", text(s.path(prefix+entry.text())))
		}
	}
	s.convertSet(r, spec.get("set"), "set")
	s.convertSet(r, spec.get("setString"), "setString")
	for _, entry := range spec.get("env").items() {
		r.add("valuesFrom", fields{"env": text(entry.get("value").text()), "targetPath": text(escapeSet.Replace(entry.get("name").text()))}.node())
		entry.warn("gets the variable as a string; helmfile passes it to --set, which makes numbers and booleans")
	}
	for _, key := range []string{"values", "secrets", "set", "setString"} {
		for _, entry := range spec.get(key).items() {
			if entry.exists() && valsReference.Match(yamlfile.Flow(entry.Node)) {
				r.hold(entry, "holds a ref+ reference that helmfile resolves only when it deploys, so replace it with valuesFrom or a SOPS file")
			}
		}
	}
}

var booleanWord = regexp.MustCompile(`^(?:[yYnN]|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$`)

// warnOfBooleanWords points at what may have been a boolean: Helm reads an
// unquoted "no" in a values file as false, but helmfile embeds it as text.
func warnOfBooleanWords(n node) {
	switch n.Kind {
	case yaml.MappingNode:
		for _, entry := range yamlfile.Entries(n.Node) {
			warnOfBooleanWords(n.child(entry.Key.Value, entry.Value))
		}
	case yaml.SequenceNode:
		for _, item := range n.items() {
			warnOfBooleanWords(item)
		}
	default:
		if booleanWord.MatchString(n.Value) {
			n.warn("is text here, but if a values file has it without quotes, Helm gets a boolean: write true or false there, and import again")
		}
	}
}

var escapeSet = strings.NewReplacer("{", `\{`, "}", `\}`, ",", `\,`)

// convertSet writes the arguments that helmfile would give Helm. Like helmfile, it skips an empty value.
func (s helmfileState) convertSet(r *release, entries node, key string) {
	for _, entry := range entries.items() {
		name, value, file := escapeSet.Replace(entry.get("name").text()), entry.get("value").text(), entry.get("file").text()
		var list []string
		for _, item := range entry.get("values").items() {
			list = append(list, escapeSet.Replace(item.text()))
		}
		switch {
		case value != "":
			r.add(key, text(name+"="+escapeSet.Replace(value)))
		case file != "" && key == "set":
			r.add("valuesFrom", fields{"file": text(s.path(file)), "targetPath": text(name)}.node())
		case len(list) > 0:
			r.add(key, text(name+"={"+strings.Join(list, ",")+"}"))
		}
	}
}

func (s helmfileState) convertPatches(r *release, spec node) {
	strategic, json6902 := spec.get("strategicMergePatches"), spec.get("jsonPatches")
	for _, patch := range append(strategic.items(), json6902.items()...) {
		if patch.exists() && patch.Kind == yaml.ScalarNode {
			r.hold(patch, "helmfile build does not embed a patch's file, so list the release's patches under patches")
			spec.ignore("strategicMergePatches", "jsonPatches")
			return
		}
	}
	r.addStructuredPatches(strategic, json6902)
}
