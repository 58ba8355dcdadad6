package parity_test

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/internal/testing/testrepo"
)

// mirror is a template that shows the values.
const mirror = `apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-{{ .Chart.Name }}
data:
  values: {{ toJson .Values | quote }}
  printed: {{ printf "%v" .Values | quote }}
`

func TestSubchartsRenderAsInHelm(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		testrepo.Write(t, w.Dir, map[string]string{
			"top/Chart.yaml": `apiVersion: v2
name: top
version: 1.0.0+build.7
appVersion: "1.10"
dependencies:
  - {name: sub, version: 1.0.0, alias: left, condition: left.enabled, import-values: [shared]}
  - {name: sub, version: 1.0.0, alias: right, tags: [back], import-values: [{child: inner, parent: imported}]}
`,
			"top/values.yaml":                    "global: {region: eu}\nleft: {enabled: true, inner: {size: 2}}\ntags: {back: false}\n",
			"top/templates/all.yaml":             mirror + `  file: {{ .Files.Get "files/grüße.txt" | quote }}` + "\n",
			"top/templates/NOTES.txt":            "Revision {{ .Release.Revision }} in {{ .Release.Namespace }}\n",
			"top/files/grüße.txt":                "héllo\r\n",
			"top/files/ignored.bak":              "ignored",
			"top/.helmignore":                    "*.bak\n",
			"top/charts/sub/Chart.yaml":          "apiVersion: v2\nname: sub\nversion: 1.0.0\n",
			"top/charts/sub/values.yaml":         "global: {zone: a}\ninner: {size: 1, gone: yes}\nexports: {shared: {port: 80}}\n",
			"top/charts/sub/templates/all.yaml":  mirror,
			"top/charts/sub/templates/NOTES.txt": "From {{ .Chart.Name }}\n",
		})
		ours, _ := w.upgrade("./top", "--render-subchart-notes", "--set", "left.inner.gone=null")
		ours.Says("NOTES:\nRevision 1 in " + w.Namespace + "\n\nFrom left")
		w.upgrade("./top", "--set", "left.enabled=false,tags.back=true,global.region=us")
		equal(t, "objects", names(w.Env), "ConfigMap/r-right ConfigMap/r-top")
		w.upgrade("./top", "--reuse-values", "--set", "left.enabled=true")
		w.rollback("1")
	})
}

func TestValuesFlagsMeanWhatTheyMeanToHelm(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		w.Chart("c", mirror)
		w.Write("c/values.yaml", "kept: 1\ndropped: {a: 1}\n")
		w.Write("my values.yaml", "\ufeff---\r\nbase: &b {big: 999999, v: 1.10, on: yes}\r\ncopy: {<<: *b, Key.With.Dots: é}\r\ndropped: null\r\n")
		w.Write("empty.yaml", "# nothing\n")
		w.Write("text", "line 1\nline 2\n")
		w.upgrade("./c", "-f", "my values.yaml,empty.yaml", "--set", `n=100000,list={a,b},deep[1].x=007,a\.b=c,order=set`, "--set-string", "s=12",
			"--set-json", `j={"k":[1,2.5,null]},order="json"`, "--set-file", "f=text", "--set-literal", "l=a,b={c}",
			"--description", "first", "--labels", "team=a,tier=b")
		w.Write("c/values.yaml", "kept: 2\nadded: 1\n")
		w.upgrade("./c")
		w.Write("c/values.yaml", "kept: 3\nadded: 2\n")
		w.upgrade("./c", "--reuse-values", "--set", "x=1", "--labels", "tier=null,new=c")
		w.upgrade("./c", "--reset-then-reuse-values", "--set", "y=2")
		w.upgrade("./c", "--set", "only=this")
		w.upgrade("./c", "--reset-values", "--reuse-values")
		w.rollback("1")
	})
}

func TestLookupAndCapabilitiesSeeTheCluster(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		w.kubectl("create", "configmap", "seed", "--from-literal=k=v")
		w.Chart("c", mirror+`  found: {{ (lookup "v1" "ConfigMap" .Release.Namespace "seed").data.k }}
  missing: {{ lookup "v1" "Secret" .Release.Namespace "none" | toJson | quote }}
  listed: {{ (lookup "apps/v1" "Deployment" .Release.Namespace "").items | len | quote }}
  global: {{ (lookup "v1" "Namespace" "" "kube-system").metadata.name }}
  own: {{ lookup "v1" "ConfigMap" .Release.Namespace "r-c" | empty | quote }}
  release: {{ toJson .Release | quote }}
  kube: {{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.KubeVersion.Minor }} {{ .Capabilities.KubeVersion.GitVersion }}
  apis: "{{ range list "v1" "v1/Pod" "apps/v1" "apps/v1/Deployment" "autoscaling/v1" "policy/v1beta1" "apps/v1/Scale" "v1/Eviction" }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}"
  helm: {{ semverCompare ">=3.19-0 <4" .Capabilities.HelmVersion.Version }} {{ semverCompare "^4.2" .Capabilities.HelmVersion.Version }}
`)
		w.upgrade("./c")
		equal(t, "what lookup found", data(w.Env, "r-c")["found"], "v")
		w.upgrade("./c", "--set", "a=1")
		w.Write("c/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0\nkubeVersion: <1.20\n")
		w.fails("./c").Says("kubeVersion")
	})
}

func TestSchemasRefuseWhatHelmRefuses(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		w.Chart("c", mirror)
		w.Write("c/values.schema.json", `{"required": ["port"], "properties": {"port": {"type": "integer", "maximum": 100}}}`)
		w.fails("./c").Says("port")
		w.upgrade("./c", "--set", "port=80")
		w.upgrade("./c", "--reuse-values", "--set", "other=1")
		w.fails("./c", "--set-string", "port=80").Says("port")
		w.upgrade("./c", "--set", "port=800", "--skip-schema-validation")
	})
}

func TestHelmsOwnTestChartsGiveTheSameRecords(t *testing.T) {
	t.Parallel()
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "helm.sh/helm/v3").Output()
	if err != nil {
		t.Fatal(err)
	}
	for chart, installs := range map[string]bool{
		"alpine": false, "chart-with-schema": true, "chart-with-secret": true, "chart-with-subchart-notes": true, "deprecated": true,
		"empty": true, "issue-9027": false, "object-order": true, "signtest-0.1.0.tgz": true, "subchart": true,
		"chart-bad-type": false, "lib-chart": false, "chart-with-bad-subcharts": false, "chart-with-schema-and-subchart": false,
		"chart-with-schema-negative": false, "chart-with-template-with-invalid-yaml": false,
	} {
		t.Run(chart, func(t *testing.T) {
			rendering(t, func(_ *testing.T, w *twin) {
				path := filepath.Join(strings.TrimSpace(string(module)), "cmd/helm/testdata/testcharts", chart)
				if installs {
					w.upgrade(path, "--skip-crds", "--no-hooks")
				} else {
					w.fails(path)
				}
			})
		})
	}
}

var ownLines = regexp.MustCompile(`(?s)^.*LAST DEPLOYED: [^\n]*|TEST SUITE: None\n`)

// printed returns what both programs print alike. The patch releases of Helm 4 differ in blank lines.
func (w *twin) printed(output string) string {
	if output = ownLines.ReplaceAllString(output, ""); w.cli == "helm4" {
		return regexp.MustCompile(`\n+`).ReplaceAllString(output, "\n")
	}
	if w.mode.ServerSide() {
		return regexp.MustCompile(`APPLY_METHOD: .*`).ReplaceAllString(output, "")
	}
	return output
}

func TestTheOutputFromTheNamespaceOnIsHelms(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		w.Write("app/templates/NOTES.txt", "Say {{ .Values.message }}.\n")
		w.Write("app/templates/secret.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {k: hunter2}\n")
		for _, args := range [][]string{
			{"--dry-run", "--set", "migration.enabled=true,test.enabled=true"},
			{"--hide-notes"},
			{"--dry-run=server", "--hide-secret", "--set", "message=next"},
			{"--set", "message=next"},
		} {
			ours, helms := w.upgrade(append([]string{"./app"}, args...)...)
			equal(t, strings.Join(args, " "), w.printed(ours.Stdout), w.printed(helms.Stdout))
		}
		w.WantHistory("r", "1:superseded 2:deployed")
	})
}

func TestAPostRendererRewritesTheManifestAndNoHook(t *testing.T) {
	w := newTwin(t)
	args := []string{"./app", "--set", "migration.enabled=true", "--post-renderer", "sed", "--post-renderer-args", "s/example.com/example.org/;s/hello/hi/"}
	w.upgrade(args...)
	equal(t, "message", w.Message("r"), "hi")
	w.Must(append([]string{"upgrade", "r"}, args...)...).Says("unchanged")
	w.fails("./app", "--post-renderer", "false")
}

func TestWhatOnlyAnInstallRequiresDoesNotFailAnUpgrade(t *testing.T) {
	rendering(t, func(t *testing.T, w *twin) {
		w.Chart("c", `{{ if .Release.IsInstall }}# {{ required "an install needs a seed" .Values.seed }}{{ end }}`+"\n"+mirror)
		helm(w.Env, w.cli, "install", "r", "./c", "--set", "seed=1")
		helm(w.helm, w.cli, "install", "r", "./c", "--set", "seed=1")
		w.upgrade("./c", "--reset-values")
	})
}
