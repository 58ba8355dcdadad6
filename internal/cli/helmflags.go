package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// lacking are the flags of Helm 3 and 4 that upgrade or rollback does not have, each with the way out.
var lacking = map[string]string{
	"disable-openapi-validation": "helmflow downloads no OpenAPI schema; leave it out",
	"recreate-pods":              "put a checksum annotation on the pod template, or use kubectl rollout restart",
	"burst-limit":                "helmflow bounds the requests in flight instead; leave it out",
	"qps":                        "helmflow bounds the requests in flight instead; leave it out",
	"repository-cache":           "charts are cached by digest in the state directory; leave it out",
	"content-cache":              "charts are cached by digest in the state directory; leave it out",
	"server-side":                "helmflow applies client-side, as Helm 3 does",
	"force-conflicts":            "helmflow applies client-side, where there are no conflicts; leave it out",
	"force-replace":              "use Helm 3's name for it, --force",
	"rollback-on-failure":        "use Helm 3's name for it, --atomic",
	"dry-run":                    "\"helmflow status NAMESPACE/NAME\" lists the revisions, and \"helm get manifest --revision\" shows one",
	"registry-config":            "a rollback fetches no chart; leave it out",
	"repository-config":          "a rollback fetches no chart; leave it out",
	"color":                      "set NO_COLOR instead",
	"colour":                     "set NO_COLOR instead",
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
