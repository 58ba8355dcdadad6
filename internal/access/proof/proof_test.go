package proof

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha512"
	"encoding/base64"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/testing/testidentity"
)

var statement = []byte(`{"cluster":"production"}`)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, text []byte) string {
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

func policyOf(key ssh.PublicKey) *policy.Policy {
	ada := policy.Identity{Name: "ada", SSHKey: ssh.FingerprintSHA256(key)}
	return &policy.Policy{Identities: []policy.Identity{{Name: "job", OIDC: &policy.OIDC{}}, ada}}
}

// startAgent serves an empty keyring, and has SSH_AUTH_SOCK lead to it.
func startAgent(t *testing.T) agent.Agent {
	t.Chdir(t.TempDir()) // The whole path may be too long for a socket.
	keyring, listener := agent.NewKeyring(), must(net.Listen("unix", "agent"))
	t.Cleanup(func() { _ = listener.Close() })
	t.Setenv("SSH_AUTH_SOCK", "agent")
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { _ = agent.ServeAgent(keyring, connection) }()
		}
	}()
	return keyring
}

func wantRefused(t *testing.T, err error, why, name string) {
	t.Helper()
	if assert.ErrorContains(t, err, why, name) {
		assert.Equal(t, fault.ClassPermanent, fault.Classify(err).Class, name)
	}
}

func TestEachKindOfKeySignsFromItsFileOrFromTheAgent(t *testing.T) {
	for kind, private := range map[string]any{
		"ed25519": ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
		"RSA":     must(rsa.GenerateKey(rand.Reader, 2048)),
		"ECDSA":   must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
	} {
		t.Run(kind, func(t *testing.T) {
			keyring, public := startAgent(t), must(ssh.NewSignerFromKey(private)).PublicKey()
			signs := func(file string) {
				signer, err := Find(file)
				require.NoError(t, err)
				found, err := new(Verifier).Identify(t.Context(), policyOf(public), must(signer.Sign(t.Context(), "production", statement)))
				require.NoError(t, err)
				require.Equal(t, []policy.Who{policyOf(public).Identities[1].Who("")}, found)
			}
			signs(write(t, pem.EncodeToMemory(must(ssh.MarshalPrivateKey(private, "")))))

			locked := write(t, pem.EncodeToMemory(must(ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte("sesame")))))
			_, err := Find(locked)
			require.ErrorContains(t, err, "the SSH agent does not have it")
			require.NoError(t, keyring.Add(agent.AddedKey{PrivateKey: private}))
			signs(locked)
			signs(write(t, ssh.MarshalAuthorizedKey(public)))

			t.Setenv("SSH_AUTH_SOCK", "missing")
			_, err = Find(locked)
			require.ErrorContains(t, err, "SSH_AUTH_SOCK leads to none")
		})
	}
}

func TestASignatureHoldsOnlyForItsStatementAndForHelmflow(t *testing.T) {
	key := must(ssh.NewSignerFromKey(must(rsa.GenerateKey(rand.Reader, 2048)))).(ssh.AlgorithmSigner)
	stranger, public := testidentity.NewKey(t), key.PublicKey().Marshal()
	inNamespace := func(namespace string) []byte {
		hash := sha512.Sum512(statement)
		fields := struct{ Namespace, Reserved, Algorithm, Hash string }{namespace, "", "sha512", string(hash[:])}
		return append([]byte("SSHSIG"), ssh.Marshal(fields)...)
	}
	over := func(data []byte, algorithm string) Signed {
		return Signed{Statement: statement, Key: public, Signature: must(key.SignWithAlgorithm(rand.Reader, data, algorithm))}
	}
	good, strange := over(inNamespace("helmflow"), ssh.KeyAlgoRSASHA512), must(Signer{Key: stranger}.Sign(t.Context(), "", statement))
	_, err := new(Verifier).Identify(t.Context(), policyOf(key.PublicKey()), good)
	require.NoError(t, err)
	for name, c := range map[string]struct {
		signed Signed
		why    string
	}{
		"for Git":             {over(inNamespace("git"), ssh.KeyAlgoRSASHA512), "signature is wrong"},
		"the bare statement":  {over(statement, ssh.KeyAlgoRSASHA512), "signature is wrong"},
		"a changed statement": {Signed{Statement: []byte(`{}`), Key: public, Signature: good.Signature}, "signature is wrong"},
		"by another key":      {Signed{Statement: statement, Key: public, Signature: strange.Signature}, "signature is wrong"},
		"with SHA-1":          {over(inNamespace("helmflow"), ssh.KeyAlgoRSA), "SHA-1"},
		"only a key":          {Signed{Statement: statement, Key: public}, "no signature"},
		"nothing":             {Signed{}, "no signature"},
		"a stranger's":        {strange, "no identity with the key"},
	} {
		_, err := new(Verifier).Identify(t.Context(), policyOf(key.PublicKey()), c.signed)
		wantRefused(t, err, c.why, name)
	}
}

func trusting(issuer *testidentity.Issuer, value string) *policy.Policy {
	tokens := &policy.OIDC{Issuer: issuer.URL, Audience: "helmflow", Claims: map[string]string{"team": value}}
	return &policy.Policy{Identities: []policy.Identity{{Name: "ada", SSHKey: "key"}, {Name: "job", OIDC: tokens}}}
}

func TestAClaimMustHaveItsValueOrListIt(t *testing.T) {
	issuer := testidentity.NewIssuer(t)
	for name, c := range map[string]struct {
		claim  any
		wanted string
		fits   bool
	}{
		"text":              {"shop", "shop", true},
		"a list":            {[]any{"bank", "shop"}, "shop", true},
		"a number":          {123456789012, "123456789012", true},
		"a list of numbers": {[]any{1, 42}, "42", true},
		"a boolean":         {true, "true", true},
		"a long number":     {int64(9007199254740993), "9007199254740993", true},
		"its neighbour":     {int64(9007199254740993), "9007199254740992", false},
		"a longer text":     {"shop-fork", "shop", false},
		"another list":      {[]any{"bank", []any{"shop"}}, "shop", false},
		"a map":             {map[string]any{"shop": "shop"}, "shop", false},
		"null":              {nil, "", false},
	} {
		token := issuer.Token(testidentity.Claims{"aud": "helmflow", "team": c.claim, "actor": "bob"})
		found, err := new(Verifier).Identify(t.Context(), trusting(issuer, c.wanted), Signed{Token: token})
		if !c.fits {
			wantRefused(t, err, "no identity of the policy fits", name)
		} else if assert.NoError(t, err, name) {
			assert.Equal(t, "job for bob", found[0].String(), name)
		}
	}
}

func TestATokenThatItsIssuerHasNotSignedIsRefused(t *testing.T) {
	issuer := testidentity.NewIssuer(t)
	parts := func(team string) []string {
		return strings.Split(issuer.Token(testidentity.Claims{"aud": "helmflow", "team": team}), ".")
	}
	header := func(algorithm string) string {
		return base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"` + algorithm + `","kid":"first"}`))
	}
	shop, bank := parts("shop"), parts("bank")
	for name, token := range map[string][]string{
		"alg none":              {header("none"), shop[1], ""},
		"alg none, but signed":  {header("none"), shop[1], shop[2]},
		"a shared secret's alg": {header("HS256"), shop[1], shop[2]},
		"no signature":          {shop[0], shop[1], ""},
		"changed claims":        {bank[0], shop[1], bank[2]},
		"no token":              {"text"},
	} {
		_, err := new(Verifier).Identify(t.Context(), trusting(issuer, "shop"), Signed{Token: strings.Join(token, ".")})
		wantRefused(t, err, "the token is no", name)
	}
}

func TestAnIssuerThatIsDownIsAskedAgain(t *testing.T) {
	issuer := testidentity.NewIssuer(t)
	var down atomic.Value
	serve := issuer.Config.Handler
	issuer.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		serve.ServeHTTP(w, r)
	})
	p, signed := trusting(issuer, "shop"), Signed{Token: issuer.Token(testidentity.Claims{"aud": "helmflow", "team": "shop"})}
	var verifier Verifier
	for _, path := range []string{"/.well-known/openid-configuration", "/.well-known/jwks"} {
		down.Store(path)
		_, err := verifier.Identify(t.Context(), p, signed)
		require.Error(t, err, path)
		require.Equal(t, fault.ClassTransient, fault.Classify(err).Class, path)
	}
	down.Store("")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := verifier.Identify(t.Context(), p, signed)
		assert.NoError(c, err)
	}, 10*time.Second, 10*time.Millisecond)
}
