package decide

import (
	"cmp"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const defaultUnknowns, defaultEvery = 4, api.Duration(30 * time.Second)

// TrialOf returns what a workflow may know of a soak.
func TrialOf(soak *api.Soak, subjects ...protocol.Subject) protocol.Trial {
	trial := protocol.Trial{For: soak.For, Failures: soak.Failures, Unknowns: cmp.Or(soak.Unknowns, defaultUnknowns), Subjects: subjects}
	for _, check := range soak.Checks {
		trial.Checks = append(trial.Checks, protocol.Pace{Check: check.Name, Every: cmp.Or(check.Every, defaultEvery), Once: check.Job != ""})
	}
	return trial
}

// SubjectOf returns a revision as a soak sees it.
func SubjectOf(id string, entry ledger.Entry) protocol.Subject {
	subject := protocol.Subject{Release: id, Revision: entry.Revision, UID: entry.UID}
	if entry.State == ledger.Open {
		subject.Verb = entry.Verb
	}
	return subject
}

// Remedy returns what a policy has follow the last failure of a revision, if that is a rollback or an uninstall.
func Remedy(policy api.Policy, verb protocol.Verb) protocol.Goal {
	switch {
	case verb == protocol.VerbUpgrade && policy.OnUpgradeFailure == api.FailureRollback:
		return protocol.GoalRollback
	case verb == protocol.VerbInstall && policy.OnInstallFailure == api.FailureUninstall:
		return protocol.GoalUninstall
	}
	return ""
}
