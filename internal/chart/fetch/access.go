package fetch

import (
	"cmp"
	"context"
	"net/url"
	"strings"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// withSecret fills in what access leaves open from the Secret that it names.
func withSecret(ctx context.Context, access api.Access, target *url.URL, request Request) (api.Access, error) {
	if access.Secret == "" {
		return access, nil
	}
	if request.ReadSecret == nil {
		return access, fault.Permanentf("its credentials are in Secret %s, and there is no cluster to read that from", access.Secret)
	}
	data, err := request.ReadSecret(ctx, access.Secret)
	if err != nil {
		return access, redact.Errorf("read the credentials in Secret %s: %w", access.Secret, err)
	}
	login, err := secretLogin(ctx, data, target)
	if err != nil { // Its text quotes the Secret.
		return access, fault.Permanentf("the Docker configuration in Secret %s is not valid", access.Secret)
	}
	if login.Username == "" && login.Token == "" && len(data["ca.crt"]) == 0 && len(data["tls.crt"]) == 0 {
		return access, fault.Permanentf("there are no credentials for %s in Secret %s: it needs username and password, token, .dockerconfigjson, ca.crt, or tls.crt and tls.key", target.Host+target.Path, access.Secret)
	}
	if access.Username == "" && access.Token == "" {
		access.Username, access.Password, access.Token = login.Username, login.Password, login.Token
	}
	if len(access.CA) == 0 {
		access.CA = data["ca.crt"]
	}
	if len(access.Cert) == 0 {
		access.Cert, access.Key = data["tls.crt"], data["tls.key"]
	}
	return access, nil
}

func secretLogin(ctx context.Context, data map[string][]byte, target *url.URL) (api.Access, error) {
	// A Secret made from a file or with echo ends in a line break.
	line := func(key string) string { return strings.TrimRight(string(data[key]), "\r\n") }
	login := api.Access{Username: line("username"), Password: line("password"), Token: line("token")}
	config := cmp.Or(line(".dockerconfigjson"), line("dockerconfigjson"))
	if login.Username != "" || login.Token != "" || config == "" {
		return login, nil
	}
	stored, err := pack.StoredLogin(ctx, []byte(config), target)
	return stored.Access, err
}

// renewed returns the login that this machine's credential helper now gives for the same user, if that is another.
func renewed(ctx context.Context, source pack.Source) (_ api.Access, found bool) {
	access := source.Repository.Access
	if source.URL.Scheme != "oci" || access.Password == "" {
		return access, false
	}
	login, err := new(pack.UserConfig).Registry(ctx, source.URL)
	found = err == nil && login.Helped && login.Username == access.Username && login.Password != access.Password
	access.Password = login.Password
	return access, found
}
