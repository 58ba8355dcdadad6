package deletion

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/kube"
)

var configMap = schema.GroupKind{Kind: "ConfigMap"}

func check(t *testing.T, cases map[Fate]map[string]Case, occasions ...Occasion) {
	t.Helper()
	for want, cases := range cases {
		for name, c := range cases {
			for _, c.Occasion = range occasions {
				if got := Rule(c); got.Fate != want || want != Delete && got.Routine == (got.Reason != "") {
					t.Errorf("%s, on occasion %d: %+v, want fate %d", name, c.Occasion, got, want)
				}
			}
		}
	}
}

func TestAnObjectGoesOnlyIfItIsTheReleasesAndNothingNeedsIt(t *testing.T) {
	check(t, map[Fate]map[string]Case{
		Delete: {
			"the release's":                         {Kind: configMap, Owner: ThisRelease},
			"has lost its annotations":              {Kind: configMap, Applied: true, Written: true},
			"has been made anew, and never dropped": {Kind: configMap, Applied: true, Unbroken: true},
			"a holder that holds nothing":           {Kind: kube.NamespaceKind, Owner: ThisRelease},
		},
		Keep: {
			"marked keep":                        {Kind: configMap, Owner: ThisRelease, Keep: true},
			"has lost its policy with the rest":  {Kind: configMap, Applied: true, Written: true, Policy: true},
			"made by hand after it was dropped":  {Kind: configMap, Applied: true},
			"another release's":                  {Kind: configMap, Owner: AnotherRelease, Applied: true},
			"another tool's":                     {Kind: configMap, Owner: AnotherTool, Applied: true},
			"a hook has replaced it":             {Kind: configMap, Owner: AHook, Applied: true},
			"only named by a failed revision":    {Kind: configMap},
			"only adopted by a failed revision":  {Kind: kube.ClaimKind, Owner: ThisRelease, Applied: true, Adopted: true},
			"still shipped":                      {Kind: kube.CRDKind, Owner: ThisRelease, Needed: &Ground{"in crds/"}},
			"holds something of somebody else's": {Kind: kube.NamespaceKind, Owner: ThisRelease, Holds: &Ground{"a release"}},
		},
	}, Dropped, Uninstall)
}

func TestAnyPolicyInTheManifestCountsInAnUninstallOnlyAsInHelm(t *testing.T) {
	retained := map[string]Case{"retained": {Kind: configMap, Owner: ThisRelease, Policy: true}}
	check(t, map[Fate]map[string]Case{Keep: retained}, Uninstall)
	check(t, map[Fate]map[string]Case{Delete: retained}, Dropped)
}

func TestAHookReplacesOnlyWhatHoldsNoData(t *testing.T) {
	upgrade, explicit := Hook{Asks: true}, Hook{Asks: true, Explicit: true}
	install, repeated := Hook{Asks: true, Explicit: true, Installs: true}, Hook{Installs: true, Repeats: true}
	check(t, map[Fate]map[string]Case{
		Delete: {
			"the last upgrade's":                  {Kind: configMap, Owner: AHook, Hook: upgrade},
			"marked keep, in an upgrade":          {Kind: kube.SecretKind, Owner: AHook, Keep: true, Hook: upgrade},
			"once a regular object":               {Kind: configMap, Owner: ThisRelease},
			"the failed install's Job":            {Kind: kube.JobKind, Owner: AHook, Hook: repeated},
			"a kept Job that has failed":          {Kind: kube.JobKind, Owner: AHook, Keep: true, Hook: repeated},
			"a kept Job from before an uninstall": {Kind: kube.JobKind, Owner: AHook, Keep: true, Hook: Hook{Asks: true, Installs: true, Done: true}},
			"a scratch claim":                     {Kind: kube.ClaimKind, Owner: AHook, Hook: explicit},
			"cannot be changed, and is no loss":   {Kind: kube.ClaimKind, Owner: AHook, Hook: Hook{Installs: true, Repeats: true, Unfit: true, Disposable: true}},
		},
		Keep: {
			"the failed install's Secret":        {Kind: kube.SecretKind, Owner: AHook, Hook: repeated},
			"cannot be changed, and has data":    {Kind: kube.ClaimKind, Owner: AHook, Hook: Hook{Installs: true, Repeats: true, Unfit: true}},
			"marked keep, in an install":         {Kind: kube.SecretKind, Owner: AHook, Keep: true, Hook: install},
			"a kept Job that has succeeded":      {Kind: kube.JobKind, Owner: AHook, Keep: true, Hook: Hook{Installs: true, Repeats: true, Done: true}},
			"a claim that an earlier hook found": {Kind: kube.ClaimKind, Owner: AHook, Hook: Hook{Asks: true, Explicit: true, Found: true}},
			"a claim, in an install":             {Kind: kube.ClaimKind, Owner: AHook, Hook: install},
			"a claim, by the default policy":     {Kind: kube.ClaimKind, Owner: AHook, Hook: upgrade},
			"a claim that is mounted":            {Kind: kube.ClaimKind, Owner: AHook, Holds: &Ground{"a pod"}, Hook: explicit},
			"a claim that was a regular one":     {Kind: kube.ClaimKind, Owner: ThisRelease, Hook: explicit},
			"a Namespace that somebody made":     {Kind: kube.NamespaceKind, Hook: explicit},
			"no policy covers it, server-side":   {Kind: configMap, Owner: AHook, Hook: Hook{Applies: true}},
			"a Job that is done, server-side":    {Kind: kube.JobKind, Owner: AHook, Hook: Hook{Applies: true, Done: true}},
			"a hook's CRD":                       {Kind: kube.CRDKind, Owner: AHook, Hook: explicit},
		},
		Refuse: {
			"no policy covers it":                {Kind: configMap, Owner: AHook},
			"another release's":                  {Kind: configMap, Owner: AnotherRelease, Hook: explicit},
			"another release's, server-side":     {Kind: configMap, Owner: AnotherRelease, Hook: Hook{Applies: true}},
			"a Job that has failed, server-side": {Kind: kube.JobKind, Owner: AHook, Hook: Hook{Applies: true}},
			"somebody's CRD":                     {Kind: kube.CRDKind, Hook: explicit},
		},
	}, InHooksWay)
}

func TestADeletePolicySparesWhatHoldsOtherThings(t *testing.T) {
	check(t, map[Fate]map[string]Case{
		Delete: {"a Job marked keep": {Kind: kube.JobKind, Keep: true}, "an unused claim": {Kind: kube.ClaimKind}},
		Keep: {
			"a CRD": {Kind: kube.CRDKind}, "a claim marked keep": {Kind: kube.ClaimKind, Keep: true},
			"a claim that the hook found": {Kind: kube.ClaimKind, Hook: Hook{Found: true}},
			"the release's Namespace":     {Kind: kube.NamespaceKind, Needed: &Ground{"it holds the release"}},
		},
	}, HookEnded)
}
