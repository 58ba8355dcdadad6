// Package testidentity makes SSH keys, and stands in for the OIDC issuers of GitHub Actions and GitLab, as their docs describe them.
package testidentity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

// Key is an SSH key. File has its private half, and Public is the line for a policy.
type Key struct {
	ssh.Signer
	File, Public string
}

// NewKey returns a random one.
func NewKey(t testing.TB) Key {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	key := Key{signer, filepath.Join(t.TempDir(), "id_ed25519"), strings.TrimSpace(string(ssh.MarshalAuthorizedKey(signer.PublicKey())))}
	require.NoError(t, os.WriteFile(key.File, pem.EncodeToMemory(block), 0o600))
	return key
}

// Claims are a token's, besides its issuer and its times.
type Claims map[string]any

// Issuer serves discovery and its keys on loopback.
type Issuer struct {
	*httptest.Server
	t      testing.TB
	signer jose.Signer
	mux    *http.ServeMux
}

// NewIssuer starts one.
func NewIssuer(t testing.TB) *Issuer {
	t.Helper()
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	key := jose.JSONWebKey{Key: private, KeyID: "first", Algorithm: string(jose.RS256), Use: "sig"}
	i := &Issuer{t: t, mux: http.NewServeMux()}
	i.signer, err = jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, (&jose.SignerOptions{}).WithType("JWT"))
	require.NoError(t, err)
	i.Server = httptest.NewServer(i.mux)
	t.Cleanup(i.Close)
	i.mux.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, Claims{"issuer": i.URL, "jwks_uri": i.URL + "/.well-known/jwks", "id_token_signing_alg_values_supported": []string{"RS256"}})
	})
	i.mux.HandleFunc("/.well-known/jwks", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, Claims{"keys": []jose.JSONWebKey{key.Public()}})
	})
	return i
}

func answer(w http.ResponseWriter, body Claims) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // The client may have gone.
}

// Token returns one that lasts five minutes, unless the claims say otherwise.
func (i *Issuer) Token(claims Claims) string {
	now := time.Now().Unix()
	all := Claims{"iss": i.URL, "iat": now, "nbf": now - 5, "exp": now + 300, "jti": rand.Text()}
	maps.Copy(all, claims)
	token, err := jwt.Signed(i.signer).Claims(map[string]any(all)).Serialize()
	require.NoError(i.t, err)
	return token
}

// GitHubJob returns the variables of a job with the permission id-token: write, by which it gets a token for any audience.
func (i *Issuer) GitHubJob(repository, ref, actor string) []string {
	path, bearer := "/"+rand.Text(), rand.Text()
	i.mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		if !strings.EqualFold(r.Header.Get("Authorization"), "bearer "+bearer) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		subject := "repo:" + repository + ":ref:" + ref
		claims := Claims{"aud": r.URL.Query().Get("audience"), "sub": subject, "repository": repository, "ref": ref, "actor": actor}
		answer(w, Claims{"value": i.Token(claims)})
	})
	return []string{"ACTIONS_ID_TOKEN_REQUEST_URL=" + i.URL + path + "?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN=" + bearer}
}

// GitLabToken returns what a job on a protected branch gets for an entry of id_tokens, whose aud is one audience or a list.
func (i *Issuer) GitLabToken(project, branch, user string, audience ...string) string {
	claims := Claims{
		"aud": audience, "sub": "project_path:" + project + ":ref_type:branch:ref:" + branch,
		"project_path": project, "ref": branch, "ref_type": "branch", "ref_protected": "true", "user_login": user,
	}
	if len(audience) == 1 {
		claims["aud"] = audience[0]
	}
	return i.Token(claims)
}
