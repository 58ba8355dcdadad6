package pack

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"os"

	"helm.sh/helm/v3/pkg/helmpath"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
)

// UserConfig reads this user's Helm and Docker files, and asks a credential helper about each
// registry once. The zero value is ready. It is not safe for concurrent use.
type UserConfig struct {
	// helped has what credential helpers have said, by file and host.
	helped map[[2]string]api.Access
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

// HelmRepositories returns those that "helm repo add" has added, in its order.
func HelmRepositories() (all []api.Repository, err error) {
	entries, err := helmEntries()
	for i := 0; err == nil && i < len(entries); i++ {
		var repository api.Repository
		repository, err = entries[i].repository()
		all = append(all, repository)
	}
	return all, err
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
		login, err := u.Registry(ctx, target)
		return login.Repository, login.found(), err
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
