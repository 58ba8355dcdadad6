package decide

import (
	"cmp"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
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

// Soaked fails unless a subject is still what the release has.
func Soaked(history record.History, subject protocol.Subject) error {
	newest, status := history.Newest(), release.StatusDeployed
	if subject.Verb == protocol.VerbUninstall {
		status = release.StatusUninstalled
	}
	switch same := subject.UID == "" || subject.UID == string(newest.Meta.UID); {
	case newest.Revision == subject.Revision && same && newest.Status == status:
		return nil
	case newest.Revision > subject.Revision:
		const followed = "revision %d of %s has been followed by revision %d before its soak has passed"
		return fault.Supersededf(followed, subject.Revision, subject.Release, newest.Revision)
	}
	return fault.Supersededf("revision %d of %s is no longer %s", subject.Revision, subject.Release, status)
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
