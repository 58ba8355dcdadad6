package pack

import (
	"cmp"
	"context"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
)

// Source is where a remote chart lies.
type Source struct {
	// URL is that of an HTTP repository if Name is set, and otherwise that of an
	// archive or an OCI artifact. It has no user-info.
	URL *url.URL
	// Name is the chart's name in the repository's index.
	Name string
	// Repository is the entry that serves the chart, completed from the user's files.
	Repository api.Repository

	borrowed bool // The user's files contributed to Repository.
}

// Locate finds the source of a remote chart. The given repositories win over
// the user's files, which fill in a missing name or missing credentials.
func (u *UserConfig) Locate(ctx context.Context, c api.Chart, repos []api.Repository) (Source, error) {
	source, err := u.address(c, repos)
	if err != nil {
		return Source{}, err
	}
	access := &source.Repository.Access
	if user := source.URL.User; user != nil {
		source.URL.User = nil
		access.Username = user.Username()
		access.Password, _ = user.Password()
		source.borrowed = false // The URL carries them to the worker.
	}
	if access.Username != "" || access.Token != "" || access.Secret != "" {
		return source, nil
	}
	return source, u.borrow(ctx, &source)
}

func (u *UserConfig) address(c api.Chart, repos []api.Repository) (Source, error) {
	var source Source
	var err error
	base, name := c.Repo, c.Ref
	switch {
	case c.Ref == "":
		return source, redact.Errorf("no chart is named")
	case strings.Contains(c.Ref, "://"):
		base, name = c.Ref, ""
	case c.Repo == "":
		var alias string
		if alias, name, _ = strings.Cut(c.Ref, "/"); name == "" {
			return source, redact.Errorf("a chart is a path, a URL or REPOSITORY/NAME")
		}
		if source, err = u.named(alias, repos); err != nil {
			return source, err
		}
		base = source.Repository.URL
	}
	if source.URL, err = parseURL(base); err != nil {
		return source, err
	}
	if source.URL.Scheme == "oci" {
		source.URL.Path = path.Join("/", source.URL.Path, name)
	} else {
		source.Name = name
	}
	if source.Repository.URL == "" {
		source.Repository, _ = covering(repos, source.URL)
		if entry, err := url.Parse(source.Repository.URL); err == nil && source.URL.User == nil {
			source.URL.User = entry.User
		}
	}
	return source, nil
}

func (u *UserConfig) named(name string, repos []api.Repository) (Source, error) {
	for _, repo := range repos {
		if repo.Name == name {
			return Source{Repository: repo}, nil
		}
	}
	repo, ok, err := u.helmRepository(name)
	if err != nil {
		return Source{}, err
	}
	if !ok {
		return Source{}, redact.Errorf("no repository is named %q: list it under \"repositories\" or run \"helm repo add\"; a local path starts with ./", name)
	}
	if address, err := parseURL(repo.URL); err == nil {
		if own, ok := covering(repos, address); ok {
			repo.Access = fill(own.Access, repo.Access)
		}
	}
	return Source{Repository: repo, borrowed: true}, nil
}

// borrow completes a source that has no credentials from the user's files.
func (u *UserConfig) borrow(ctx context.Context, source *Source) error {
	found, ok, err := u.repositoryFor(ctx, source.URL)
	if err != nil || !ok {
		return err
	}
	// Credentials for a narrower path must not spread to all of a wider entry.
	if coverage(found.URL, source.URL) > coverage(source.Repository.URL, source.URL) {
		source.Repository.Name, source.Repository.URL = "", found.URL
	}
	source.Repository.Access = fill(source.Repository.Access, found.Access)
	source.borrowed = true
	return nil
}

// fill returns access with what it leaves open taken from fallback.
func fill(access, fallback api.Access) api.Access {
	if access.Secret != "" {
		return access
	}
	if access.Username == "" && access.Token == "" {
		access.Username, access.Password, access.Token = fallback.Username, fallback.Password, fallback.Token
		access.PassCredentials = access.PassCredentials || fallback.PassCredentials
	}
	if len(access.Cert) == 0 {
		access.Cert, access.Key = fallback.Cert, fallback.Key
	}
	if len(access.CA) == 0 {
		access.CA = fallback.CA
		access.InsecureSkipTLSVerify = access.InsecureSkipTLSVerify || fallback.InsecureSkipTLSVerify
	}
	return access
}

// covering returns the first of the repositories with the longest URL that target lies under.
func covering(repos []api.Repository, target *url.URL) (best api.Repository, ok bool) {
	longest := -1
	for _, repo := range repos {
		if length := coverage(repo.URL, target); length > longest {
			best, longest = repo, length
		}
	}
	return best, longest >= 0
}

// coverage is the length of the base's path if target lies under it, and otherwise -1.
func coverage(base string, target *url.URL) int {
	parsed, err := url.Parse(base)
	if err != nil || !SameOrigin(parsed, target) {
		return -1
	}
	prefix := strings.TrimSuffix(parsed.Path, "/")
	rest, ok := strings.CutPrefix(path.Clean("/"+target.Path), prefix)
	if !ok || rest != "" && !strings.ContainsAny(rest[:1], "/:@") {
		return -1
	}
	return len(prefix)
}

// SameOrigin reports whether two URLs have the same scheme, host and port.
func SameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && port(a) == port(b)
}

func port(u *url.URL) string {
	if u.Scheme == "http" {
		return cmp.Or(u.Port(), "80")
	}
	return cmp.Or(u.Port(), "443")
}

func parseURL(raw string) (*url.URL, error) {
	parsed, err := url.Parse(raw)
	if err != nil || parsed.Host == "" {
		// The parser's message quotes the URL, and so its password.
		return nil, redact.Errorf("the URL is not valid: write SCHEME://HOST/PATH, and percent-encode special characters")
	}
	if parsed.Scheme != "http" && parsed.Scheme != "https" && parsed.Scheme != "oci" {
		return nil, redact.Errorf("%s:// URLs are not supported: use https://, http:// or oci://", parsed.Scheme)
	}
	return parsed, nil
}

var (
	userInfo = regexp.MustCompile(`://[^\s"]*@`)
	query    = regexp.MustCompile(`(://[^\s"?]*)\?[^\s"]*`)
)

// Redact removes the user-info and the query of every URL in text.
func Redact(text string) string {
	const digestMark = "\x00" // The @ before an OCI digest ends no user-info.
	text = query.ReplaceAllString(text, "$1")
	text = strings.ReplaceAll(text, "@sha256:", digestMark)
	return strings.ReplaceAll(userInfo.ReplaceAllString(text, "://"), digestMark, "@sha256:")
}

// Describe names a remote chart in a message.
func Describe(c api.Chart) string {
	if scheme, _, ok := strings.Cut(c.Ref, "://"); ok {
		if _, err := url.Parse(c.Ref); err != nil {
			return scheme + "://..."
		}
	}
	return Redact(c.Ref)
}
