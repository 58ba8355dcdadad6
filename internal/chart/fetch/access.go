package fetch

import (
	"cmp"
	"context"
	"strings"

	"oras.land/oras-go/v2/registry/remote/credentials"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/redact"
)

// withSecret fills in what access leaves open from the Secret that it names.
func withSecret(ctx context.Context, access api.Access, host string, request Request) (api.Access, error) {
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
	login, err := secretLogin(ctx, data, host)
	if err != nil { // Its text quotes the Secret.
		return access, fault.Permanentf("the Docker configuration in Secret %s is not valid", access.Secret)
	}
	if login.Username == "" && login.Token == "" && len(data["ca.crt"]) == 0 && len(data["tls.crt"]) == 0 {
		return access, fault.Permanentf("there are no credentials for %s in Secret %s: it needs username and password, token, .dockerconfigjson, ca.crt, or tls.crt and tls.key", host, access.Secret)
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

func secretLogin(ctx context.Context, data map[string][]byte, host string) (api.Access, error) {
	// A Secret made from a file or with echo ends in a line break.
	line := func(key string) string { return strings.TrimRight(string(data[key]), "\r\n") }
	login := api.Access{Username: line("username"), Password: line("password"), Token: line("token")}
	config := cmp.Or(line(".dockerconfigjson"), line("dockerconfigjson"))
	if login.Username != "" || login.Token != "" || config == "" {
		return login, nil
	}
	// This store runs no credential helper, whatever the Secret names.
	store, err := credentials.NewMemoryStoreFromDockerConfig([]byte(config))
	if err != nil {
		return api.Access{}, err
	}
	return pack.RegistryAccess(ctx, store, host)
}
