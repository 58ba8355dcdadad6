package stackfile

import (
	"testing"

	"github.com/stretchr/testify/require"
)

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
