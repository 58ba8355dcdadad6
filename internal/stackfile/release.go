package stackfile

import "github.com/helmflow/helmflow/api"

// release converts all that needs nothing read: not the chart, the values or the needs.
func (d *draft) release() api.Release {
	r := api.Release{
		Name:             d.name,
		Namespace:        d.namespace(),
		StorageNamespace: string(d.StorageNamespace.value),
		State:            d.State.value,
		Labels:           d.labels(),
		Requires: convert(d.Requires.value, func(r field[requirementSpec]) api.Requirement {
			return api.Requirement{Release: string(r.value.Release), Version: string(r.value.Version)}
		}),
		RequiredValues: convert(d.RequiredValues.value, func(p field[valuesPath]) string { return string(p.value) }),
		Patches:        convert(d.Patches, func(p field[patchSpec]) api.Patch { return p.value.patch() }),
		Images:         convert(d.Images.value, func(i imageSpec) api.Image { return api.Image(i) }),
		Health:         convert(d.Health.value, healthSpec.health),
		Drift:          api.Drift{Mode: d.Drift.Mode.value, Ignore: convert(d.Drift.Ignore.value, driftIgnoreSpec.ignore)},
		Policy:         d.policy(),
	}
	if d.Manifests.isSet() && !d.CRDs.isSet() {
		r.CRDs = api.CRDsUpdate // An edit to a plain file must reach the cluster, whatever its kind.
	}
	return r
}

func (s *settings) policy() api.Policy {
	return api.Policy{
		Timeout:              api.Duration(s.Timeout.value),
		TransientTimeout:     api.Duration(s.TransientTimeout.value),
		StaleAfter:           api.Duration(s.StaleAfter.value),
		PauseTimeout:         api.Duration(s.PauseTimeout.value),
		Wait:                 s.Wait.pointer(),
		WaitForJobs:          s.WaitForJobs.value,
		Test:                 s.Test.value,
		OnUpgradeFailure:     api.OnFailure(s.OnUpgradeFailure.value),
		OnInstallFailure:     api.OnFailure(s.OnInstallFailure.value),
		OnImmutableChange:    s.OnImmutableChange.value,
		Retries:              s.Retries.value,
		CRDs:                 s.CRDs.value,
		MaxHistory:           s.MaxHistory.pointer(),
		CreateNamespace:      s.CreateNamespace.value,
		TakeOwnership:        s.TakeOwnership.value,
		ForceReplace:         s.ForceReplace.value,
		CleanupOnFail:        s.CleanupOnFail.value,
		DisableHooks:         s.DisableHooks.value,
		SkipSchemaValidation: s.SkipSchemaValidation.value,
		HelmVersion:          s.helm(),
		ServerSideApply:      api.ServerSide(s.ServerSideApply.value),
		ForceConflicts:       s.ForceConflicts.value,
		PostRenderHooks:      s.PostRenderHooks.pointer(),
	}
}

func (s *settings) helm() api.HelmVersion { return api.HelmVersion(s.HelmVersion.value) }

func (f field[T]) pointer() *T {
	if !f.isSet() {
		return nil
	}
	return new(f.value)
}

func (s *settings) labels() map[string]string {
	if len(s.Labels) == 0 {
		return nil
	}
	labels := make(map[string]string, len(s.Labels))
	for key, label := range s.Labels {
		labels[key] = label.value
	}
	return labels
}

func (p patchSpec) patch() api.Patch {
	return api.Patch{Patch: string(p.Patch), Target: (*api.Target)(p.Target.pointer())}
}

func (h healthSpec) health() api.Health {
	return api.Health{Target: api.Target(h.Target), Ready: string(h.Ready), Failed: string(h.Failed), Ignore: h.Ignore}
}

func (i driftIgnoreSpec) ignore() api.DriftIgnore {
	return api.DriftIgnore{Target: api.Target(i.Target), Paths: convert(i.Paths, func(p jsonPointer) string { return string(p) })}
}

func convert[From, To any](items []From, to func(From) To) []To {
	var converted []To
	for _, item := range items {
		converted = append(converted, to(item))
	}
	return converted
}
