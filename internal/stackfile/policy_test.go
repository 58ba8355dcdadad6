package stackfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/testing/testidentity"
)

// writePolicy returns a file whose fourth line is the first of some text.
func writePolicy(t *testing.T, key testidentity.Key, text string) string {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	text = "apiVersion: helmflow/v1\nkind: Policy\nidentities:\n" + strings.ReplaceAll(text, "KEY", key.Public)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestAPolicyIsReadAsItIsWritten(t *testing.T) {
	key := testidentity.NewKey(t)
	got, err := ReadPolicy(writePolicy(t, key, `- {name: ada@example.com, sshKey: KEY laptop, may: [approve, operate]}
- name: job
  oidc: {issuer: "https://issuer.example", audience: here, claims: {id: 42, protected: true}}
  may: [deploy]
  stacks: [shop]
  as: {serviceAccount: shop/deployer}
approvals: [{count: 1}, {stacks: [shop], count: 2}]`))
	require.NoError(t, err)
	tokens := &policy.OIDC{Issuer: "https://issuer.example", Audience: "here", Claims: map[string]string{"id": "42", "protected": "true"}}
	require.Equal(t, &policy.Policy{
		Identities: []policy.Identity{
			{Name: "ada@example.com", SSHKey: ssh.FingerprintSHA256(key.PublicKey()), May: []policy.Right{policy.Approve, policy.Operate}},
			{Name: "job", OIDC: tokens, May: []policy.Right{policy.Deploy}, Stacks: []string{"shop"}, As: "shop/deployer"},
		},
		Approvals: []policy.Approval{{Count: 1}, {Stacks: []string{"shop"}, Count: 2}},
	}, got)
}

func TestEachFaultOfAPolicyHasItsFileAndLine(t *testing.T) {
	const ada, job = "- name: ada\n  sshKey: KEY\n  may: [deploy]\n", "- name: job\n  may: [deploy]\n  oidc: "
	key := testidentity.NewKey(t)
	for name, c := range map[string]struct {
		text string
		line int
		says string
	}{
		"empty stacks":            {ada + "  stacks: []", 7, "the list is empty"},
		"empty as":                {ada + "  as: {}", 7, "serviceAccount"},
		"an account with no name": {ada + "  as: {serviceAccount: }", 7, "serviceAccount"},
		"no namespace":            {ada + "  as: {serviceAccount: deployer}", 7, "NAMESPACE/NAME"},
		"an unknown field":        {ada + "  stack: [shop]", 7, `did you mean "stacks"`},
		"one at the top":          {ada + "approval: [{count: 1}]", 7, `did you mean "approvals"`},
		"a field twice":           {ada + "  may: [read]", 7, "may"},
		"a key twice":             {ada + "- {name: bob, sshKey: KEY other, may: [read]}", 7, "identity at line 4"},
		"no approver":             {ada + "approvals: [{count: 0}]", 7, "1 or more"},
		"approvals for no stack":  {ada + "approvals: [{count: 1, stacks: []}]", 7, "the list is empty"},
		"an unknown right":        {"- {name: ada, sshKey: KEY, may: [all]}", 4, `"all"`},
		"no right":                {"- {name: ada, sshKey: KEY, may: []}", 4, "may"},
		"no proof":                {"- {name: ada, may: [read]}", 4, "exactly one of"},
		"a key with options":      {"- {name: ada, sshKey: no-pty KEY, may: [read]}", 4, "no SSH public key"},
		"empty claims":            {job + "{issuer: 'https://issuer.example', audience: a, claims: {}}", 6, "claim"},
		"no claims":               {job + "{issuer: 'https://issuer.example', audience: a, claims: }", 6, "claim"},
		"a claim with no value":   {job + "{issuer: 'https://issuer.example', audience: a, claims: {a: b, ref: }}", 6, "nothing"},
		"an http issuer":          {job + "{issuer: 'http://issuer.example', audience: a, claims: {a: b}}", 6, "no https address"},
	} {
		t.Run(name, func(t *testing.T) {
			path := writePolicy(t, key, c.text)
			got, err := ReadPolicy(path)
			var faults Faults
			require.ErrorAs(t, err, &faults)
			require.Nil(t, got)
			require.Equal(t, Faults{{File: path, Line: c.line, Message: faults[0].Message}}, faults)
			require.Contains(t, faults[0].Message, c.says)
		})
	}
}

func TestAnIdentitysEmptyLimitIsNotTakenForNone(t *testing.T) {
	const identity = `apiVersion: helmflow/v1
kind: Policy
identities:
  - name: ci
    oidc: {issuer: https://gitlab.com, audience: helmflow-eu, claims: {ref: main}}
    may: [deploy]
    `
	for limit, fault := range map[string]string{
		"stacks:":          "policy.yaml:7: stacks: it is empty",
		"stacks: # [shop]": "policy.yaml:7: stacks: it is empty",
		"stacks: []":       "policy.yaml:7: stacks: the list is empty",
		"as: null":         "policy.yaml:7: as: it is empty",
		"<<: {as: }":       "policy.yaml:7: as: it is empty",
		"as: {}":           `policy.yaml:7: as: "serviceAccount" is missing`,
	} {
		files{"policy.yaml": identity + limit}.enter(t)
		_, err := ReadPolicy("policy.yaml")
		require.ErrorContains(t, err, fault, limit)
	}
	files{"policy.yaml": identity}.enter(t)
	read, err := ReadPolicy("policy.yaml")
	require.NoError(t, err)
	require.Nil(t, read.Identities[0].Stacks)
	require.Empty(t, read.Identities[0].As)
}
