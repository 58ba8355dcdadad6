package pack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/helmpath"
	"oras.land/oras-go/v2/registry/remote/credentials"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/warn"
)

// IdentityTokenUser is the username by which Docker marks a password as an OAuth2 refresh token.
const IdentityTokenUser = "<token>"

const credentialHelperTimeout = time.Minute

// Login is what a Docker configuration has for a registry. Its URL says for which of its paths.
type Login struct {
	api.Repository
	// Helped says that a credential helper has given it, and so may give another later.
	Helped bool
}

func (l Login) found() bool { return l.Username != "" || l.Token != "" }

// Registry returns what the user's files have for an artifact.
func (u *UserConfig) Registry(ctx context.Context, target *url.URL) (Login, error) {
	for _, file := range registryFiles() {
		if login, err := u.loginIn(ctx, file, target); err != nil || login.found() {
			return login, err
		}
	}
	return Login{}, nil
}

func registryFiles() []string {
	files := []string{cmp.Or(os.Getenv("HELM_REGISTRY_CONFIG"), helmpath.ConfigPath("registry", "config.json"))}
	if dir := os.Getenv("DOCKER_CONFIG"); dir != "" {
		return append(files, filepath.Join(dir, "config.json"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		files = append(files, filepath.Join(home, ".docker", "config.json"))
	}
	return files
}

type dockerConfig struct {
	Auths       map[string]json.RawMessage `json:"auths"`
	CredsStore  string                     `json:"credsStore,omitempty"`
	CredHelpers map[string]string          `json:"credHelpers,omitempty"`
}

// loginIn leaves the library's messages out of its own: they quote credentials.
func (u *UserConfig) loginIn(ctx context.Context, file string, target *url.URL) (Login, error) {
	data, _ := os.ReadFile(file) // No file, no credentials.
	if len(data) == 0 {
		return Login{}, nil
	}
	var config dockerConfig
	if json.Unmarshal(data, &config) != nil {
		return Login{}, redact.Errorf("%s cannot be read as a registry configuration", file)
	}
	address := credentials.ServerAddressFromRegistry(target.Host)
	helper := cmp.Or(config.CredHelpers[address], config.CredHelpers[target.Host], config.CredsStore)
	login, err := Login{Repository: api.Repository{URL: "oci://" + target.Host}, Helped: true}, error(nil)
	known, asked := u.helped[[2]string{file, target.Host}]
	switch {
	case helper == "":
		login, err = StoredLogin(ctx, data, target)
	case asked:
		login.Access = known
	default:
		ctx, cancel := context.WithTimeout(ctx, credentialHelperTimeout)
		defer cancel()
		defer warn.IfSlow(ctx, "the credential helper that "+file+" names")()
		login.Access, err = accessIn(ctx, credentials.NewNativeStore(helper), address)
		if u.helped == nil {
			u.helped = map[[2]string]api.Access{}
		}
		if err == nil {
			u.helped[[2]string{file, target.Host}] = login.Access
		}
	}
	if missing, ok := errors.AsType[*exec.Error](err); ok {
		return Login{}, redact.Errorf("%s names the credential helper %s, which is not on the PATH", file, missing.Name)
	}
	if err != nil {
		return Login{}, redact.Errorf("%s or its credential helper gives no usable credentials for %s: log in again", file, target.Host)
	}
	return login, nil
}

// StoredLogin returns the entry of a Docker configuration with the longest path that a target lies under, as a kubelet
// would. A host's only entry serves all its paths, as in Helm. It runs no credential helper, and its error may quote credentials.
func StoredLogin(ctx context.Context, data []byte, target *url.URL) (login Login, _ error) {
	var config dockerConfig
	if err := json.Unmarshal(data, &config); err != nil {
		return login, err
	}
	var onHost []string
	best, longest, origin := "", -1, target.Scheme+"://"+target.Host
	for _, key := range slices.Sorted(maps.Keys(config.Auths)) {
		host, below, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		if !sameRegistry(host, target.Host) {
			continue
		}
		base := strings.TrimSuffix(origin+"/"+apiVersionPath.ReplaceAllString(below, ""), "/")
		if length := coverage(base, target); length > longest || length == longest && key == target.Host {
			best, longest, login.URL = key, length, base
		}
		onHost = append(onHost, key)
	}
	if len(onHost) == 1 {
		best, login.URL = onHost[0], origin
	}
	if best == "" {
		return login, nil
	}
	one, _ := json.Marshal(dockerConfig{Auths: map[string]json.RawMessage{target.Host: config.Auths[best]}}) // It has been JSON.
	store, err := credentials.NewMemoryStoreFromDockerConfig(one)
	if err == nil {
		login.Access, err = accessIn(ctx, store, target.Host)
	}
	return login, err
}

// apiVersionPath ends the keys that "docker login" used to write, and means the whole host.
var apiVersionPath = regexp.MustCompile(`^v[12](/|$)`)

var dockerHub = []string{"docker.io", "index.docker.io", "registry-1.docker.io"}

// sameRegistry lets a key have wildcards, each for a part of a name, as in *.azurecr.io.
func sameRegistry(key, host string) bool {
	parts := strings.NewReplacer(".", "/", "[", "(", "]", ")")
	matches, _ := path.Match(parts.Replace(strings.ToLower(key)), parts.Replace(strings.ToLower(host))) // A bad pattern matches nothing.
	return matches || slices.Contains(dockerHub, key) && slices.Contains(dockerHub, host)
}

func accessIn(ctx context.Context, store credentials.Store, address string) (api.Access, error) {
	found, err := store.Get(ctx, address)
	if found.RefreshToken != "" {
		return api.Access{Username: IdentityTokenUser, Password: found.RefreshToken}, err
	}
	return api.Access{Username: found.Username, Password: found.Password, Token: found.AccessToken}, err
}
