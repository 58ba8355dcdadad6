package pack

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"helm.sh/helm/v3/pkg/helmpath"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/warn"
)

// IdentityTokenUser is the username by which Docker marks a password as an
// OAuth2 refresh token.
const IdentityTokenUser = "<token>"

const credentialHelperTimeout = time.Minute

// UserConfig reads this user's Helm and Docker files, and asks about each
// registry once. The zero value is ready. It is not safe for concurrent use.
type UserConfig struct {
	registries map[string]api.Access
}

// KnownRepository reports whether "helm repo add" has added that name.
func KnownRepository(name string) bool {
	entries, _ := helmEntries() // An unreadable file names no repository.
	for _, entry := range entries {
		if entry.Name == name {
			return true
		}
	}
	return false
}

// helmEntry is an entry of repositories.yaml. Helm's own type would link its
// Kubernetes client.
type helmEntry struct {
	Name            string `json:"name"`
	URL             string `json:"url"`
	Username        string `json:"username"`
	Password        string `json:"password"`
	CertFile        string `json:"certFile"`
	KeyFile         string `json:"keyFile"`
	CAFile          string `json:"caFile"`
	Insecure        bool   `json:"insecure_skip_tls_verify"`
	PassCredentials bool   `json:"pass_credentials_all"`
}

func helmEntries() ([]helmEntry, error) {
	file := cmp.Or(os.Getenv("HELM_REPOSITORY_CONFIG"), helmpath.ConfigPath("repositories.yaml"))
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var config struct {
		Repositories []helmEntry `json:"repositories"`
	}
	if yaml.Unmarshal(data, &config) != nil { // The parser's message may quote a password.
		return nil, redact.Errorf("%s is not a valid list of Helm repositories: check it with \"helm repo list\"", file)
	}
	return config.Repositories, nil
}

func (e helmEntry) repository() (api.Repository, error) {
	var errs []error
	read := func(file string) []byte {
		if file == "" {
			return nil
		}
		data, err := os.ReadFile(file)
		if err != nil {
			errs = append(errs, redact.Errorf("repository %q of Helm's configuration: %w", e.Name, err))
		}
		return data
	}
	access := api.Access{
		Username: e.Username, Password: e.Password,
		CA: read(e.CAFile), Cert: read(e.CertFile), Key: read(e.KeyFile),
		InsecureSkipTLSVerify: e.Insecure, PassCredentials: e.PassCredentials,
	}
	if parsed, err := url.Parse(e.URL); err == nil && parsed.User != nil && e.Username == "" {
		access.Username = parsed.User.Username()
		access.Password, _ = parsed.User.Password()
		parsed.User = nil
		e.URL = parsed.String()
	}
	return api.Repository{Name: e.Name, URL: e.URL, Access: access}, errors.Join(errs...)
}

func (u *UserConfig) helmRepository(name string) (api.Repository, bool, error) {
	entries, err := helmEntries()
	for _, entry := range entries {
		if entry.Name == name {
			repo, err := entry.repository()
			return repo, true, err
		}
	}
	return api.Repository{}, false, err
}

// repositoryFor returns what the user's files say about reaching target.
func (u *UserConfig) repositoryFor(ctx context.Context, target *url.URL) (api.Repository, bool, error) {
	if target.Scheme == "oci" {
		access, err := u.registry(ctx, target.Host)
		return api.Repository{URL: "oci://" + target.Host, Access: access}, access.Username != "" || access.Token != "", err
	}
	entries, err := helmEntries()
	best, longest := helmEntry{}, -1
	for _, entry := range entries {
		if length := coverage(entry.URL, target); length > longest {
			best, longest = entry, length
		}
	}
	if longest < 0 {
		return api.Repository{}, false, err
	}
	repo, err := best.repository()
	return repo, true, err
}

func (u *UserConfig) registry(ctx context.Context, host string) (api.Access, error) {
	if access, ok := u.registries[host]; ok {
		return access, nil
	}
	var access api.Access
	for _, file := range registryFiles() {
		var err error
		if access, err = fileAccess(ctx, file, host); err != nil {
			return api.Access{}, err
		}
		if access.Username != "" || access.Token != "" {
			break
		}
	}
	if u.registries == nil {
		u.registries = map[string]api.Access{}
	}
	u.registries[host] = access
	return access, nil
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

// fileAccess leaves the library's messages out of its own: they quote credentials.
func fileAccess(ctx context.Context, file, host string) (api.Access, error) {
	if info, err := os.Stat(file); err != nil || info.Size() == 0 {
		return api.Access{}, nil // No file, no credentials.
	}
	store, err := credentials.NewStore(file, credentials.StoreOptions{})
	if err != nil {
		return api.Access{}, redact.Errorf("%s cannot be read as a registry configuration", file)
	}
	ctx, cancel := context.WithTimeout(ctx, credentialHelperTimeout)
	defer cancel()
	defer warn.IfSlow(ctx, "the credential helper that "+file+" names")()
	access, err := RegistryAccess(ctx, store, host)
	if missing, ok := errors.AsType[*exec.Error](err); ok {
		return api.Access{}, redact.Errorf("%s names the credential helper %s, which is not on the PATH", file, missing.Name)
	}
	if err != nil {
		return api.Access{}, redact.Errorf("%s or its credential helper gives no usable credentials for %s: log in again", file, host)
	}
	return access, nil
}

// RegistryAccess returns the credentials that a Docker configuration holds for
// a registry. Its error may quote them.
func RegistryAccess(ctx context.Context, store credentials.Store, host string) (api.Access, error) {
	addresses := []string{host}
	if hub := credentials.ServerAddressFromRegistry(host); hub != host {
		addresses = []string{hub, "index.docker.io", host}
	}
	for _, address := range addresses {
		found, err := store.Get(ctx, address)
		switch {
		case err != nil:
			return api.Access{}, err
		case found.RefreshToken != "":
			return api.Access{Username: IdentityTokenUser, Password: found.RefreshToken}, nil
		case found != auth.EmptyCredential:
			return api.Access{Username: found.Username, Password: found.Password, Token: found.AccessToken}, nil
		}
	}
	return api.Access{}, nil
}
