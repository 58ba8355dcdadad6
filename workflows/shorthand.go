package workflows

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/helmflow/helmflow/api"
)

// The Web UI's form is a trap for data, so each order has a name that needs none.

// action is a signal that stands for a force-remediate.
type action struct {
	name api.Action
	help string
}

var actions = []action{
	{api.ActionRetry, "gives the revision up, and makes a new one"},
	{api.ActionRollback, "goes back to the last good revision, once no hook of the failed one runs"},
	{api.ActionStopHooks, "deletes the failed revision's hook that the release waits for"},
	{api.ActionSkip, "gives the release up, and lets its dependents go on"},
	{api.ActionExtend, "starts the timeout anew"},
	{api.ActionUninstall, "removes the release, with its data"},
}

const skipCluster = "skip-cluster-"

var ofWave = regexp.MustCompile(`^(approve|reject)-wave-([1-9]\d{0,8})(?:-showing-([1-9]\d{0,8}))?$`)

// spelledOut returns the signal that a name stands for, and the data that it implies.
func spelledOut(name string) (string, api.Signal) {
	for _, action := range actions {
		if name == string(action.name) {
			return api.SignalRemediate, api.Signal{Action: action.name}
		}
	}
	if cluster, _ := strings.CutPrefix(name, skipCluster); cluster != name && cluster != "" {
		return api.SignalRemediate, api.Signal{Action: api.ActionSkip, Cluster: cluster}
	}
	match := ofWave.FindStringSubmatch(name)
	if match == nil {
		return name, api.Signal{}
	}
	var signal api.Signal
	signal.Wave, _ = strconv.Atoi(match[2]) // Both are digits.
	if match[1] == api.SignalApprove {
		signal.Preview, _ = strconv.Atoi(cmp.Or(match[3], "1"))
	}
	return match[1], signal
}

// offer lists a signal in the Web UI's form.
func offer(ctx workflow.Context, name, help string) {
	workflow.GetSignalChannelWithOptions(ctx, name, workflow.SignalChannelOptions{Description: "It " + help + "."})
}

// teachAndOffer is for a signal that a page takes only now and then.
func teachAndOffer(ctx workflow.Context, name, help string) string {
	offer(ctx, name, help)
	return teach(name, help)
}
