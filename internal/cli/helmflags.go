package cli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/helmflow/helmflow/api"
)

// lacking are the flags of Helm 3 and 4 that upgrade or rollback does not have, each with the way out.
var lacking = map[string]string{
	"disable-openapi-validation": "helmflow downloads no OpenAPI schema; leave it out",
	"recreate-pods":              "put a checksum annotation on the pod template, or use kubectl rollout restart",
	"burst-limit":                "helmflow bounds the requests in flight instead; leave it out",
	"qps":                        "helmflow bounds the requests in flight instead; leave it out",
	"repository-cache":           "charts are cached by digest in the state directory; leave it out",
	"content-cache":              "charts are cached by digest in the state directory; leave it out",
	"server-side":                "a rollback is applied as its revision was; leave it out",
	"registry-config":            "a rollback fetches no chart; leave it out",
	"repository-config":          "a rollback fetches no chart; leave it out",
	"color":                      "set NO_COLOR instead",
	"colour":                     "set NO_COLOR instead",
}

// waitFlag is --wait, which takes Helm 3's booleans and Helm 4's strategies.
type waitFlag struct{ to *bool }

func addWait(flags *pflag.FlagSet, to *bool) {
	flags.VarPF(waitFlag{to}, "wait", "", "wait until the objects are ready; also takes Helm 4's watcher, legacy and hookOnly").NoOptDefVal = "true"
}

func (w waitFlag) String() string { return strconv.FormatBool(w.to != nil && *w.to) }
func (w waitFlag) Type() string   { return "bool" }

func (w waitFlag) Set(text string) (err error) {
	if waits, isStrategy := map[string]bool{"watcher": true, "legacy": true, "hookOnly": false}[text]; isStrategy {
		*w.to = waits
	} else if *w.to, err = strconv.ParseBool(text); err != nil {
		return errors.New("use one of true, false, watcher, legacy, hookOnly")
	}
	return nil
}

// addForce adds the flags that let a write prevail, by the names of Helm 3 and of Helm 4.
func addForce(cmd *cobra.Command, policy *api.Policy) {
	flags := cmd.Flags()
	flags.BoolVar(&policy.ForceReplace, "force-replace", false, "replace objects instead of patching them, which makes an upgrade client-side")
	flags.BoolVar(&policy.ForceReplace, "force", false, "Helm 3's name for --force-replace")
	flags.BoolVar(&policy.ForceConflicts, "force-conflicts", false, "let a server-side apply take fields from other managers")
	cmd.MarkFlagsMutuallyExclusive("force-conflicts", "force-replace")
	cmd.MarkFlagsMutuallyExclusive("force-conflicts", "force")
}

// helmVersionFlag is --helm-version.
type helmVersionFlag struct{ choice }

func (f *helmVersionFlag) add(cmd *cobra.Command, usage string) {
	f.value = "3"
	f.choice.add(cmd, "helm-version", "", usage, "3", "4")
}

// version is zero for Helm 3, so that a worker which knows no other accepts the release.
func (f *helmVersionFlag) version() api.HelmVersion {
	if f.value == "4" {
		return api.Helm4
	}
	return 0
}

// refusedError is a flag, by its name, that only says why it is missing.
type refusedError string

func (r refusedError) String() string   { return "" }
func (r refusedError) Type() string     { return "" }
func (r refusedError) Set(string) error { return r }
func (r refusedError) Error() string {
	return fmt.Sprintf("--%s: helmflow does not have this flag of Helm's: %s", string(r), lacking[string(r)])
}

// flagError drops the "invalid argument" that pflag puts before a refusal.
func flagError(_ *cobra.Command, err error) error {
	if refusal, ok := errors.AsType[refusedError](err); ok {
		return refusal
	}
	return err
}

// refuseLacking comes after a command's own flags, which it leaves as they are.
func refuseLacking(flags *pflag.FlagSet) {
	for name := range lacking {
		if flags.Lookup(name) == nil {
			flag := flags.VarPF(refusedError(name), name, "", "")
			flag.Hidden, flag.NoOptDefVal = true, "true"
		}
	}
}
