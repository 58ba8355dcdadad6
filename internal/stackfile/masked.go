package stackfile

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values"
)

const mask = "(masked)"

// MaskedStack is a resolved stack for people to read. Its JSON tags also serve sigs.k8s.io/yaml.
type MaskedStack struct {
	Name        string            `json:"name"`
	Environment string            `json:"environment,omitempty"`
	Vars        map[string]string `json:"vars,omitempty"`
	Approval    Approval          `json:"approval,omitzero"`
	Rollout     Budget            `json:"rollout,omitzero"`
	Windows     *api.Windows      `json:"windows,omitempty"`
	Notify      []api.Receiver    `json:"notify,omitempty"`
	Clusters    []MaskedCluster   `json:"clusters"`
}

// MaskedCluster is one cluster of a MaskedStack.
type MaskedCluster struct {
	Name         string             `json:"name,omitempty"`
	Wave         int                `json:"wave"`
	KubeContext  string             `json:"kubeContext,omitempty"`
	WorkerKey    string             `json:"workerKey,omitempty"`
	Repositories []MaskedRepository `json:"repositories,omitempty"`
	Soak         *api.Soak          `json:"soak,omitempty"`
	Releases     []MaskedRelease    `json:"releases"`
}

// MaskedRepository shows which credentials and certificates a repository has, not what they are.
type MaskedRepository struct {
	api.Repository
	CA   string `json:"ca,omitempty"`
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
}

// MaskedRelease is a release with its defaults filled in.
type MaskedRelease struct {
	api.Release
	Chart MaskedChart `json:"chart,omitzero"`
	// Values are merged from all layers but those in the cluster.
	Values map[string]any `json:"values,omitempty"`
	// Layers are the sources of the values in merge order, without their content.
	Layers []api.Values `json:"layers,omitempty"`
}

// MaskedChart is a chart without its packed content, which may hold Secrets.
type MaskedChart struct {
	api.Chart
	Archive string `json:"archive,omitempty"`
	Keyring string `json:"keyring,omitempty"`
}

// Masked returns the stack without its credentials, its sensitive values, the
// values whose keys name a secret, and the patches of Secrets.
func (r *Resolved) Masked() MaskedStack {
	var m masker
	stack := MaskedStack{Name: r.Name, Environment: r.Environment, Vars: r.Vars, Approval: r.Approval, Rollout: r.Budget, Windows: r.Windows, Notify: convert(r.Notify, maskReceiver)}
	for _, c := range r.Clusters {
		stack.Clusters = append(stack.Clusters, MaskedCluster{
			Name: c.Name, Wave: c.Wave, KubeContext: c.KubeContext, WorkerKey: c.WorkerKey, Soak: maskSoak(c.Stack.Soak),
			Repositories: convert(c.Stack.Repositories, maskRepository),
			Releases:     append([]MaskedRelease{}, convert(c.Stack.Releases, m.release)...),
		})
	}
	return stack
}

func hide[T string | []byte](content T) string {
	if len(content) == 0 {
		return ""
	}
	return mask
}

// withoutQuery hides the part of a URL where signed links carry their token.
func withoutQuery(url string) string {
	if base, _, found := strings.Cut(url, "?"); found {
		return base + "?" + mask
	}
	return url
}

func maskRepository(r api.Repository) MaskedRepository {
	masked := MaskedRepository{CA: hide(r.CA), Cert: hide(r.Cert), Key: hide(r.Key)}
	r.URL, r.Username, r.Password, r.Token = withoutQuery(r.URL), hide(r.Username), hide(r.Password), hide(r.Token)
	r.CA, r.Cert, r.Key = nil, nil, nil
	masked.Repository = r
	return masked
}

type masker struct{ parsed values.Cache }

func (m *masker) release(r api.Release) MaskedRelease {
	masked := MaskedRelease{Chart: MaskedChart{Archive: hide(r.Chart.Archive), Keyring: hide(r.Chart.Keyring)}}
	r.Chart.Ref, r.Chart.Repo, r.Chart.Archive, r.Chart.Keyring = withoutQuery(r.Chart.Ref), withoutQuery(r.Chart.Repo), nil, nil
	masked.Chart.Chart = r.Chart
	var local []api.Values
	for _, layer := range r.Values {
		if layer.From == nil {
			local = append(local, m.layer(r.HelmVersion, layer))
		}
		layer.Data = nil
		masked.Layers = append(masked.Layers, layer)
	}
	// Load has checked that the layers merge, and masking keeps their shape.
	masked.Values, _ = m.parsed.Merge(r.HelmVersion, local)
	maskValues(masked.Values, false)
	r.Values, r.Policy, r.Patches = nil, r.WithDefaults(), convert(r.Patches, maskPatch)
	r.Soak, r.Provenance.Sources = maskSoak(r.Soak), nil
	masked.Release = r
	return masked
}

// layer masks a sensitive layer, and the content of --set-file, which is often a key.
func (m *masker) layer(helm api.HelmVersion, layer api.Values) api.Values {
	switch {
	case layer.TargetPath != "" && !layer.Sensitive && strings.HasPrefix(layer.Name, "$"):
	case layer.TargetPath != "":
		layer.Data = []byte(mask)
	case layer.Sensitive:
		parsed, _ := m.parsed.Merge(helm, []api.Values{layer})
		if values.Encrypted(layer.Data) {
			delete(parsed, "sops")
		}
		layer.Format = api.FormatYAML
		layer.Data, _ = json.Marshal(maskValues(parsed, true)) // It came from JSON.
	}
	return layer
}

var (
	referenceName  = regexp.MustCompile(`(?i)existing|pullsecret`)
	urlCredentials = regexp.MustCompile(`://[^/@\s]*:[^/@\s]+@`)
)

// maskValues masks in place: every scalar if all is set, and otherwise those that look like secrets.
func maskValues(value any, all bool) any {
	switch value := value.(type) {
	case map[string]any:
		name, _ := value["name"].(string)
		for key, item := range value {
			_, isSwitch := item.(bool)
			_, isMap := item.(map[string]any)
			secret := namesSecret(key) || key == "value" && namesSecret(name)
			value[key] = maskValues(item, all || secret && !isSwitch && !isMap && item != "")
		}
		return value
	case []any:
		for i, item := range value {
			value[i] = maskValues(item, all)
		}
		return value
	case string:
		if !all {
			return urlCredentials.ReplaceAllString(value, "://"+mask+"@")
		}
	}
	if all && value != nil {
		return mask
	}
	return value
}

func namesSecret(key string) bool {
	return redact.SecretKey.MatchString(key) && !referenceName.MatchString(key)
}

var secretPatch = regexp.MustCompile(`kind"?:\s*["']?Secret\b`)

func maskPatch(p api.Patch) api.Patch {
	if secretPatch.MatchString(p.Patch) || p.Target != nil && strings.Contains(p.Target.Kind, "Secret") {
		p.Patch = mask
	}
	return p
}
