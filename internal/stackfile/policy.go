package stackfile

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/crypto/ssh"

	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

var policyKind = FileKind{Name: "policy", Key: "identities", MaxSize: 1 << 20}

type policySpec struct {
	APIVersion formatVersion          `yaml:"apiVersion,required"`
	Kind       policyWord             `yaml:"kind,required"`
	Identities []field[identityEntry] `yaml:"identities"`
	Approvals  []field[demandSpec]    `yaml:"approvals"`
}

type identitySpec struct {
	Name   identityName       `yaml:"name,required"`
	SSHKey publicKey          `yaml:"sshKey"`
	OIDC   field[oidcSpec]    `yaml:"oidc"`
	May    []policy.Right     `yaml:"may,required"`
	Stacks field[stackNames]  `yaml:"stacks"`
	As     field[accountSpec] `yaml:"as"`
}

// identityEntry refuses a limit that is empty. Elsewhere that counts as left out, which here would allow the most.
type identityEntry struct{ identitySpec }

func (e *identityEntry) decode(d decoder, n *yaml.Node) bool {
	ok := d.decode(n, reflect.ValueOf(&e.identitySpec).Elem())
	without := map[string]string{"stacks": "all stacks", "as": "the worker's own account"}
	for _, entry := range yamlfile.Entries(n) {
		if meaning := without[entry.Key.Value]; meaning != "" && yamlfile.IsNull(entry.Value) {
			ok = d.under(entry.Key).fail("it is empty: fill it in, or leave it out for %s", meaning)
		}
	}
	return ok
}

type oidcSpec struct {
	Issuer   issuerURL         `yaml:"issuer,required"`
	Audience string            `yaml:"audience,required"`
	Claims   map[string]string `yaml:"claims,required"`
}

type accountSpec struct {
	ServiceAccount accountName `yaml:"serviceAccount,required"`
}

type demandSpec struct {
	Stacks field[stackNames] `yaml:"stacks"`
	Count  int               `yaml:"count,required"`
}

type (
	policyWord   string
	identityName string
	publicKey    string
	issuerURL    string
	accountName  string
	workerKey    string
	stackNames   []placeName
)

// ReadPolicy reads a worker's policy. The error is Faults.
func ReadPolicy(path string) (*policy.Policy, error) {
	var spec policySpec
	if err := policyKind.Read(path, &spec); err != nil {
		return nil, err
	}
	return spec.policy(), nil
}

func (s policySpec) policy() *policy.Policy {
	p := &policy.Policy{}
	for _, entry := range s.Identities {
		spec := entry.value
		identity := policy.Identity{
			Name: string(spec.Name), SSHKey: spec.SSHKey.fingerprint(), May: spec.May, Stacks: spec.Stacks.value.names(),
			As: string(spec.As.value.ServiceAccount),
		}
		if oidc := spec.OIDC.value; spec.OIDC.isSet() {
			identity.OIDC = &policy.OIDC{Issuer: string(oidc.Issuer), Audience: oidc.Audience, Claims: oidc.Claims}
		}
		p.Identities = append(p.Identities, identity)
	}
	for _, entry := range s.Approvals {
		p.Approvals = append(p.Approvals, policy.Approval{Stacks: entry.value.Stacks.value.names(), Count: entry.value.Count})
	}
	return p
}

func (s policySpec) check(d decoder) error {
	all := s.policy().Identities
	for i, identity := range all {
		twin := slices.IndexFunc(all[:i], func(other policy.Identity) bool {
			return other.Name == identity.Name || other.SSHKey != "" && other.SSHKey == identity.SSHKey
		})
		if twin >= 0 {
			const twice = "%s has the name or the key of the identity at line %d: give each person or job one entry"
			d.fault(s.Identities[i].at, twice, identity.Name, s.Identities[twin].at.line)
		}
	}
	return nil
}

func (s identitySpec) check(decoder) error {
	switch {
	case (s.SSHKey != "") == s.OIDC.isSet():
		return fmt.Errorf("%s needs exactly one of sshKey and oidc", s.Name)
	case len(s.May) == 0:
		return fmt.Errorf("%s has no right: list some under may, or remove it", s.Name)
	}
	return nil
}

func (s oidcSpec) check(decoder) error {
	if len(s.Claims) == 0 || s.Audience == "" {
		return errors.New("it needs an audience and a claim, such as the repository: else every job of the issuer would be this identity")
	}
	return nil
}

func (s demandSpec) check(decoder) error {
	return unless(s.Count > 0, "count must be 1 or more")
}

func (s stackNames) check(decoder) error {
	return unless(len(s) > 0, "the list is empty: name some, or leave it out for all")
}

func (s stackNames) names() (names []string) {
	for _, name := range s {
		names = append(names, string(name))
	}
	return names
}

func (s identityName) check(d decoder) error {
	return placeName(strings.Replace(string(s), "@", ".", 1)).check(d)
}

func (s publicKey) check(decoder) error {
	return unless(s.fingerprint() != "", "it is no SSH public key: give the one line of a .pub file, with no options, and no certificate")
}

// fingerprint is empty for what is no key.
func (s publicKey) fingerprint() string {
	key, _, options, rest, err := ssh.ParseAuthorizedKey([]byte(s))
	if _, certified := key.(*ssh.Certificate); err != nil || certified || len(options)+len(rest) > 0 {
		return ""
	}
	return ssh.FingerprintSHA256(key)
}

func (s issuerURL) check(decoder) error {
	address, err := url.Parse(string(s))
	safe := err == nil && (address.Scheme == "https" || address.Scheme == "http" && net.ParseIP(address.Hostname()).IsLoopback())
	return unless(safe && address.Host != "", "%q is no https address", s)
}

func (s accountName) check(d decoder) error {
	return unless(strings.Contains(string(s), "/") && objectName(s).check(d) == nil, "%q is not a NAMESPACE/NAME", s)
}

func (s workerKey) check(decoder) error {
	return unless(bundle.IsRecipient(string(s)), "it is not a key such as helmflow worker-key prints, which begins with age1")
}
