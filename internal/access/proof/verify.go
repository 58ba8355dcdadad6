package proof

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/crypto/ssh"

	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/fault"
)

// issuerTime bounds each request to an issuer.
const issuerTime = 10 * time.Second

// Verifier keeps the issuers' keys. Its zero value is ready, and it asks no issuer that the policy does not name.
type Verifier struct{ providers sync.Map }

// Identify returns all of the policy's identities that have signed a statement: one at least, or an error.
func (v *Verifier) Identify(ctx context.Context, p *policy.Policy, signed Signed) ([]policy.Who, error) {
	if signed.Token != "" {
		return v.byToken(ctx, p, signed.Token)
	}
	key, err := ssh.ParsePublicKey(signed.Key)
	if err != nil || signed.Signature == nil || signed.Signature.Format == ssh.KeyAlgoRSA {
		return nil, fault.Refusedf("the request has no signature, or one with SHA-1")
	}
	if key.Verify(toSign(signed.Statement), signed.Signature) != nil {
		return nil, fault.Refusedf("the request's signature is wrong")
	}
	for _, identity := range p.Identities {
		if identity.SSHKey == ssh.FingerprintSHA256(key) {
			return []policy.Who{identity.Who("")}, nil
		}
	}
	return nil, fault.Refusedf("the policy has no identity with the key %s", ssh.FingerprintSHA256(key))
}

func (v *Verifier) byToken(ctx context.Context, p *policy.Policy, text string) (found []policy.Who, _ error) {
	unverified := &oidc.Config{SkipClientIDCheck: true, SkipExpiryCheck: true, SkipIssuerCheck: true, InsecureSkipSignatureCheck: true}
	unverified.SupportedSigningAlgs = []string{oidc.RS256, oidc.RS384, oidc.RS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.PS256, oidc.EdDSA}
	token, err := oidc.NewVerifier("", nil, unverified).Verify(ctx, text)
	if err != nil {
		return nil, fault.Refusedf("the token is no ID token")
	}
	ofIssuer := func(i policy.Identity) bool { return i.OIDC != nil && i.OIDC.Issuer == token.Issuer }
	if !slices.ContainsFunc(p.Identities, ofIssuer) {
		return nil, fault.Refusedf("the policy has no identity of the issuer %.200q", token.Issuer)
	}
	claims, err := v.verify(ctx, token.Issuer, text)
	if err != nil {
		return nil, err
	}
	for _, identity := range p.Identities {
		if ofIssuer(identity) && slices.Contains(token.Audience, identity.OIDC.Audience) && claims.have(identity.OIDC.Claims) {
			found = append(found, identity.Who(cmp.Or(append(claims.values("actor"), claims.values("user_login")...)...)))
		}
	}
	if found == nil {
		return nil, fault.Refusedf("no identity of the policy fits the token of %.200q, for the audience %.200q", token.Subject, token.Audience)
	}
	return found, nil
}

func (v *Verifier) verify(ctx context.Context, issuer, text string) (all claims, _ error) {
	provider, known := v.providers.Load(issuer)
	if !known {
		found, err := oidc.NewProvider(oidc.ClientContext(context.WithoutCancel(ctx), &http.Client{Timeout: issuerTime}), issuer)
		if err != nil {
			return nil, fault.Transientf(fault.CauseWorker, "ask the issuer %s: %w", issuer, err)
		}
		provider, _ = v.providers.LoadOrStore(issuer, found)
	}
	token, err := provider.(*oidc.Provider).Verifier(&oidc.Config{SkipClientIDCheck: true}).Verify(ctx, text)
	_, expired := errors.AsType[*oidc.TokenExpiredError](err)
	switch {
	case expired:
		return nil, fault.Refusedf("the token has expired")
	case err != nil && strings.Contains(err.Error(), "fetching keys"): // The library gives that no type.
		return nil, fault.Transientf(fault.CauseWorker, "the issuer %s has not given its keys", issuer)
	case err != nil:
		return nil, fault.Refusedf("the token is not one that %s has signed, or is not valid yet", issuer)
	}
	return all, token.Claims(&all)
}

// claims are a token's, as JSON has them.
type claims map[string]any

// UnmarshalJSON keeps each digit of a number: as floats, two long IDs may be equal.
func (c *claims) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode((*map[string]any)(c))
}

func (c claims) have(wanted map[string]string) bool {
	for name, value := range wanted {
		if !slices.Contains(c.values(name), value) {
			return false
		}
	}
	return true
}

// values returns a claim's one value as text, or those of its list.
func (c claims) values(name string) (texts []string) {
	list, isList := c[name].([]any)
	if !isList {
		list = []any{c[name]}
	}
	for _, value := range list {
		switch value.(type) {
		case string, bool, json.Number:
			texts = append(texts, fmt.Sprint(value))
		}
	}
	return texts
}
