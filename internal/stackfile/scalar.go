package stackfile

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/Masterminds/semver/v3"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// The single values that have rules of their own.
type (
	dnsLabel       string
	releaseName    string
	releaseID      string
	placeName      string // of an environment or a cluster
	objectName     string
	envName        string
	repositoryName string
	repositoryURL  string
	versionRange   string
	archiveDigest  string
	valuesPath     string
	assignment     string
	jsonPointer    string
	patchText      string
	wave           int
	duration       api.Duration
	archiveText    []byte
	helmVersion    api.HelmVersion
	serverSide     api.ServerSide
)

// maxReleaseName is Helm's limit.
const maxReleaseName = 53

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (s dnsLabel) check(decoder) error {
	return unless(validation.IsDNS1123Label(string(s)) == nil,
		`%q is not a valid name: use up to 63 lower-case letters, digits and "-", with a letter or a digit at each end`, s)
}

func (s releaseName) check(decoder) error {
	return unless(len(s) <= maxReleaseName && validation.IsDNS1123Subdomain(string(s)) == nil,
		`%q is not a valid release name: use up to %d lower-case letters, digits, "-" and ".", with a letter or a digit at each end`, s, maxReleaseName)
}

func (s releaseID) check(d decoder) error {
	namespace, name, _ := strings.Cut(string(s), "/")
	return unless(dnsLabel(namespace).check(d) == nil && releaseName(name).check(d) == nil, "%q is not a release: write NAMESPACE/NAME", s)
}

func (s placeName) check(decoder) error {
	return unless(s != "" && validation.IsValidLabelValue(string(s)) == nil,
		`%q is not a valid name: use up to 63 letters, digits, "-", "_" and ".", with a letter or a digit at each end`, s)
}

func (s objectName) check(decoder) error {
	namespace, name, qualified := strings.Cut(string(s), "/")
	if !qualified {
		namespace, name = "default", namespace
	}
	return unless(validation.IsDNS1123Label(namespace) == nil && validation.IsDNS1123Subdomain(name) == nil,
		"is not the name of an object in the cluster: write NAME or NAMESPACE/NAME, in lower case")
}

var envNamePattern = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)

// check quotes nothing, in case the value was put where its variable's name belongs.
func (s envName) check(decoder) error {
	return unless(envNamePattern.MatchString(string(s)), "is not the name of an environment variable: write only the name, with no $")
}

// String leaves out a name with lower-case letters, which may be the credential itself.
func (s envName) String() string {
	if string(s) != strings.ToUpper(string(s)) {
		return "that is named here"
	}
	return string(s)
}

func (s repositoryName) check(decoder) error {
	return unless(!strings.ContainsAny(string(s), "/: \t\n") && !strings.HasPrefix(string(s), "."),
		`%q is not a valid repository name: leave out "/", ":", spaces and a leading "."`, s)
}

func (s repositoryURL) check(decoder) error {
	u, err := url.Parse(string(s))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "oci" {
		return errors.New("expected a URL that starts with https://, http:// or oci://")
	}
	return unless(u.User == nil, "the URL holds credentials: list it under repositories without them, and with auth: {usernameEnv: NAME, passwordEnv: NAME}")
}

func (s versionRange) check(decoder) error {
	_, err := semver.NewConstraint(string(s))
	return unless(s == "" || err == nil, `%q is not a version or a range: write 1.2.3, 1.x or ">=1.2 <2", or leave it out for the newest`, s)
}

var digestPattern = regexp.MustCompile(`^(sha256:[0-9a-f]{64})?$`)

func (s archiveDigest) check(decoder) error {
	return unless(digestPattern.MatchString(string(s)), `%q is not a digest: write "sha256:" and the 64 digits that sha256sum prints for the chart's archive`, s)
}

func (s valuesPath) check(decoder) error {
	if err := values.CheckPath(string(s)); err != nil {
		return err
	}
	return nil
}

// setSyntax makes a variable plain text in an argument of --set.
var setSyntax = strings.NewReplacer(`\`, `\\`, ",", `\,`, ".", `\.`, "=", `\=`, "[", `\[`, "{", `\{`, "}", `\}`)

func (*assignment) fillsItself() {}

// fillsItself leaves a patch's references for its check, which parses it.
func (*patchText) fillsItself() {}

func (a *assignment) decode(d decoder, n *yaml.Node) bool {
	n, complete := d.fill(n, setSyntax.Replace)
	if !complete {
		return false
	}
	if n.Kind != yaml.ScalarNode || n.Value == "" {
		return d.expected("KEY=VALUE, as for Helm's --set", n)
	}
	_, err := values.Merge(api.Helm3, []api.Values{{Name: d.key, Format: api.FormatSet, Data: []byte(n.Value)}})
	if err != nil {
		d.fault(d.at, "%v", err)
	}
	*a = assignment(n.Value)
	return err == nil
}

var pointerPattern = regexp.MustCompile(`^(/([^/~]|~[01])*)*$`)

func (s jsonPointer) check(decoder) error {
	return unless(pointerPattern.MatchString(string(s)), "%q is not a JSON pointer: write it as /spec/replicas, with ~1 for a / and ~0 for a ~ inside a key", s)
}

func (w wave) check(decoder) error { return unless(w > 0, "waves count from 1") }

func (v *helmVersion) decode(d decoder, n *yaml.Node) bool {
	if n.Kind != yaml.ScalarNode {
		return d.expected("3 or 4", n)
	}
	version, known := map[string]api.HelmVersion{"3": api.Helm3, "4": api.Helm4}[n.Value]
	*v = helmVersion(version)
	return known || d.fail("%q is not allowed: write 3 or 4, the major version alone", n.Value)
}

func (s *serverSide) decode(d decoder, n *yaml.Node) bool {
	if n.Kind != yaml.ScalarNode {
		return d.expected("true, false or auto", n)
	}
	word := strings.ToLower(n.Value)
	if on, isBoolean := booleans[word]; isBoolean {
		word = strconv.FormatBool(on)
	} else if word != string(api.ServerSideAuto) {
		return d.fail("%q is not allowed: write true, false or auto", n.Value)
	}
	*s = serverSide(word)
	return true
}

func (t *duration) decode(d decoder, n *yaml.Node) bool {
	if n.Kind != yaml.ScalarNode {
		return d.expected("a duration such as 90s or 20m", n)
	}
	parsed, err := api.ParseDuration(n.Value)
	if err != nil {
		return d.fail("%v", err)
	}
	if parsed == 0 {
		return d.fail("zero is not allowed: leave it out for the default, or write 1s for the shortest wait or 8760h for a year")
	}
	*t = duration(parsed)
	return true
}

func (a *archiveText) decode(d decoder, n *yaml.Node) bool {
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(n.Value), ""))
	if err != nil || !bytes.HasPrefix(data, []byte{0x1f, 0x8b}) {
		return d.fail("expected a packed chart in base64: paste the output of base64 < CHART.tgz")
	}
	*a = data
	return true
}

func (v *valuesSpec) decode(d decoder, n *yaml.Node) bool {
	switch {
	case n.Kind == yaml.MappingNode:
		if err := values.Locate(n); err != nil {
			d.at.line = err.Line
			return d.fail("%s", err.Message)
		}
		filled, complete := d.fill(n, nil)
		v.inline = yamlfile.Flow(filled)
		return complete
	case n.Kind != yaml.ScalarNode || yamlfile.IsNull(n) || n.Value == "":
		return d.expected("a file's path or a map", n)
	case strings.Contains(n.Value, "\n"):
		return d.fail("expected a file's path or a map, but found a block of text: remove the | or > before it")
	case strings.Contains(n.Value, "="):
		// A path rarely holds one; a misplaced --set argument does, and may be a secret.
		if d.readFile(d.at.path(n.Value)).err != nil {
			return d.fail("expected a file's path or a map, but found KEY=VALUE: write {KEY: VALUE}")
		}
		fallthrough
	default:
		v.path = n.Value
	}
	return true
}
