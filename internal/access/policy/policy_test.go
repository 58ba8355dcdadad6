package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

var (
	admin  = Identity{Name: "admin", SSHKey: "a", May: []Right{Deploy, Operate}}
	shop   = Identity{Name: "shop", SSHKey: "s", May: []Right{Deploy}, Stacks: []string{"shop", "cart"}, As: "shop/deployer"}
	bank   = Identity{Name: "bank", SSHKey: "b", May: []Right{Read}, As: "bank/deployer"}
	idle   = Identity{Name: "idle", SSHKey: "i"}
	barred = Identity{Name: "barred", SSHKey: "n", May: []Right{Deploy}, Stacks: []string{}}
	job    = Identity{Name: "job", OIDC: &OIDC{Claims: map[string]string{"ref": "main"}}, May: []Right{Deploy}}
	people = &Policy{Identities: []Identity{admin, shop, bank, idle, barred, job}}
)

func TestARightIsRefusedUnlessThePolicyGivesIt(t *testing.T) {
	const gone, beyond = "is no longer in the policy", "has rights only for some stacks"
	for name, c := range map[string]struct {
		who    Who
		right  Right
		stacks []string
		want   string
	}{
		"a listed right":          {admin.Who(""), Operate, []string{"any", NoStack}, ""},
		"reading, with any right": {admin.Who(""), Read, nil, ""},
		"a job, for any actor":    {job.Who("ada"), Deploy, nil, ""},
		"all of its stacks":       {shop.Who(""), Deploy, []string{"cart", "shop"}, ""},
		"another right":           {admin.Who(""), Override, nil, "admin lacks the right override"},
		"more than reading":       {bank.Who(""), Deploy, nil, "lacks the right deploy"},
		"the empty right":         {admin.Who(""), "", nil, "lacks the right"},
		"reading, with no right":  {idle.Who(""), Read, nil, "lacks the right read"},
		"one stack too many":      {shop.Who(""), Deploy, []string{"shop", "bank"}, "no rights for the stack bank"},
		"reading another stack":   {shop.Who(""), Read, []string{"bank"}, "no rights for the stack bank"},
		"an empty list":           {barred.Who(""), Deploy, []string{"shop"}, "no rights for the stack shop"},
		"no stack named":          {shop.Who(""), Deploy, nil, beyond},
		"a release with no stack": {shop.Who(""), Deploy, []string{"shop", NoStack}, beyond},
		"nobody":                  {Who{}, Read, nil, gone},
		"only the name":           {Who{Name: "admin"}, Read, nil, gone},
		"an earlier key":          {Identity{Name: "admin", SSHKey: "old"}.Who(""), Read, nil, gone},
		"an earlier account":      {Identity{Name: "bank", SSHKey: "b"}.Who(""), Read, nil, gone},
		"earlier claims":          {Identity{Name: "job", OIDC: &OIDC{Claims: map[string]string{"ref": "dev"}}}.Who(""), Read, nil, gone},
	} {
		got := people.Refusal(c.who, c.right, c.stacks)
		assert.Contains(t, got, c.want, name)
		assert.Equal(t, c.want == "", got == "", "%s: %s", name, got)
		assert.Contains(t, new(Policy).Refusal(c.who, c.right, c.stacks), gone, name)
	}
}

func TestTheStrictestRuleSetsTheApprovers(t *testing.T) {
	some := []Approval{{Stacks: []string{"bank"}, Count: 3}, {Stacks: []string{"shop", "bank"}, Count: 2}}
	all := append([]Approval{{Count: 1}}, some...)
	for name, c := range map[string]struct {
		rules  []Approval
		stacks []string
		want   int
	}{
		"no rule":                 {nil, []string{"shop"}, 0},
		"another stack":           {some, []string{"blog", NoStack}, 0},
		"one stack among others":  {some, []string{"blog", "shop"}, 2},
		"two rules":               {some, []string{"bank"}, 3},
		"a rule for all":          {all, []string{NoStack}, 1},
		"for all, and none named": {all, nil, 1},
		"for all, and its own":    {all, []string{"shop"}, 2},
	} {
		assert.Equal(t, c.want, (&Policy{Approvals: c.rules}).Approvers(c.stacks), name)
	}
}

func TestAnIdentityThatOnlyItsAccountConfinesReachesNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		who     Who
		account string
		want    bool
	}{
		"its own":                {bank.Who(""), "bank/deployer", true},
		"another":                {bank.Who(""), "shop/deployer", false},
		"the worker's":           {bank.Who(""), "", false},
		"with no account":        {admin.Who(""), "bank/deployer", true},
		"confined by its stacks": {shop.Who(""), "bank/deployer", true},
		"a stranger":             {Who{Name: "eve"}, "", false},
	} {
		assert.Equal(t, c.want, people.Reaches(c.who, c.account), name)
		assert.False(t, new(Policy).Reaches(c.who, c.account), name)
	}
}
