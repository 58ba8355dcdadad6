package api

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	releaseName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	dnsLabel    = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)
)

// Validate checks the release's names and the fields that have a fixed set of values.
func (r Release) Validate() error {
	var faults []error
	if len(r.Name) > 53 || !releaseName.MatchString(r.Name) {
		faults = append(faults, fmt.Errorf("%q is not a release name: use at most 53 lower-case letters, digits, '-' and '.'", r.Name))
	}
	for _, namespace := range slices.Compact([]string{r.Namespace, r.RecordNamespace()}) {
		if !dnsLabel.MatchString(namespace) {
			faults = append(faults, fmt.Errorf("%q is not a namespace: use at most 63 lower-case letters, digits and '-'", namespace))
		}
	}
	for _, required := range r.Requires {
		if namespace, name, _ := strings.Cut(required.Release, "/"); !dnsLabel.MatchString(namespace) || !releaseName.MatchString(name) {
			faults = append(faults, fmt.Errorf("requires: %q is not a release: write NAMESPACE/NAME", required.Release))
		}
	}
	if r.Retries < 0 || r.MaxHistory != nil && *r.MaxHistory < 0 {
		faults = append(faults, errors.New("retries and maxHistory cannot be negative"))
	}
	if !slices.Contains([]HelmVersion{0, Helm3, Helm4}, r.HelmVersion) {
		faults = append(faults, fmt.Errorf("helmVersion is %d: use 3 or 4", r.HelmVersion))
	}
	if r.ForceReplace && r.ServerSideApply == ServerSideTrue {
		faults = append(faults, errors.New("forceReplace writes whole objects, which server-side apply cannot: leave one of the two out"))
	}
	return errors.Join(append(faults,
		r.Soak.Validate(),
		oneOf("serverSideApply", r.ServerSideApply, ServerSideTrue, ServerSideFalse, ServerSideAuto),
		oneOf("state", r.State, StatePresent, StateIgnored, StateAbsent),
		oneOf("onUpgradeFailure", r.OnUpgradeFailure, FailureKeep, FailureRollback, FailurePause),
		oneOf("onInstallFailure", r.OnInstallFailure, FailureKeep, FailureUninstall, FailurePause),
		oneOf("onImmutableChange", r.OnImmutableChange, ImmutableFail, ImmutableRecreate),
		oneOf("crds", r.CRDs, CRDsCreate, CRDsUpdate, CRDsSkip),
		oneOf("drift.mode", r.Drift.Mode, DriftOff, DriftWarn, DriftCorrect),
		oneOf("helm.reuse", r.Helm.Reuse, ReuseIfEmpty, ReuseAll, ReuseOverrides),
	)...)
}

// Validate checks a soak, which may be nil, but for the expressions and the manifests of its checks.
func (s *Soak) Validate() error {
	if s == nil {
		return nil
	}
	if s.For <= 0 || s.Failures < 0 || s.Unknowns < 0 {
		return errors.New("a soak needs a time, and its failures and unknowns cannot be negative")
	}
	for i, check := range s.Checks {
		kinds := slices.DeleteFunc([]bool{check.Prometheus != nil, check.HTTP != nil, check.Job != ""}, func(is bool) bool { return !is })
		if len(kinds) != 1 || check.Every < 0 || check.Name == "" || slices.ContainsFunc(s.Checks[:i], func(other Check) bool { return other.Name == check.Name }) {
			return fmt.Errorf("the check %q needs a name of its own, and exactly one of prometheus, http and job", check.Name)
		}
	}
	return nil
}

func oneOf[T ~string](field string, value T, allowed ...T) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s is %q: use one of %q", field, value, allowed)
}
