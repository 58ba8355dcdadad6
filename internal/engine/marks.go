package engine

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/apply"
	"github.com/helmflow/helmflow/internal/deletion"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/merge"
	"github.com/helmflow/helmflow/internal/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// What a new revision's mark notes about objects, since later steps have neither the chart nor the cluster as it was.

// noteObjects checks that the release may have the draft's objects, and fills in its mark.
func (s *Step) noteObjects(ctx context.Context, d *draft, change *apply.Change, history record.History) error {
	found, err := change.Check(ctx, s.spec.CleanupOnFail)
	if err != nil {
		return err
	}
	all, err := s.manifest(ctx, d.body)
	if err != nil {
		return err
	}
	warnOfDuplicates(ctx, all)
	for i, o := range all {
		if found.Absent[o.Key()] {
			d.mark.Absent = append(d.mark.Absent, i)
		}
	}
	for _, key := range found.Adopted {
		d.mark.Adopted = append(d.mark.Adopted, key.String())
	}
	if d.mark.Shipped, err = s.shipped(ctx, d.input, d.body, change.Dropped(), history); err != nil {
		return err
	}
	if d.mark.Operation == record.Install && d.input != nil && !s.spec.DisableHooks {
		d.mark.Random, err = s.randomInHooks(ctx, d, history)
	}
	return err
}

func warnOfDuplicates(ctx context.Context, objects []kube.Object) {
	_, replaced := kube.Distinct(objects)
	for _, o := range replaced {
		warn.Printf(ctx, "%s is rendered more than once, and the last one is used", o)
	}
}

// shipped returns the keys of those dropped objects that the chart has in crds/. Without the chart, as in
// a rollback, the record tells its own files but not its subcharts', which may then have any CRD.
func (s *Step) shipped(ctx context.Context, in *input, body *record.Body, dropped []apply.Earlier, history record.History) (keys []string, err error) {
	if len(dropped) == 0 || in != nil && !in.chart.HasCRDs {
		return nil, nil
	}
	var parsed []*unstructured.Unstructured
	files, hasSubcharts := "", false
	if in != nil {
		parsed, err = s.crdsOf(ctx, in, history)
	} else {
		files, hasSubcharts = body.CRDs()
		parsed, _ = kube.Parse(files) // What does not parse was never installed.
	}
	if err != nil && !apply.Refused(err) {
		return nil, err
	}
	for _, o := range dropped {
		if hasSubcharts && o.Is(kube.CRDKind) || slices.ContainsFunc(parsed, func(p *unstructured.Unstructured) bool {
			return p.GetName() == o.GetName() && p.GetKind() == o.GetKind()
		}) {
			keys = append(keys, o.Key().String())
		}
	}
	return keys, nil
}

// randomInHooks finds the random values in the hooks' objects that an install may adopt, by rendering once more.
func (s *Step) randomInHooks(ctx context.Context, d *draft, history record.History) (map[string][][]string, error) {
	first, err := s.adoptable(ctx, d.body, d.mark.Repeats)
	if err != nil {
		return nil, err
	}
	live, err := s.cluster.GetAll(ctx, slices.Collect(maps.Values(first)))
	if err != nil || !slices.ContainsFunc(live, func(o *unstructured.Unstructured) bool { return o != nil }) {
		return nil, err
	}
	again, err := s.render(ctx, d.input, d.served, history, d.body.Revision, true)
	if err != nil {
		return nil, err
	}
	second, err := s.adoptable(ctx, again, d.mark.Repeats)
	random := map[string][][]string{}
	for key, o := range first {
		if other, ok := second[key]; ok {
			if paths := differing(merge.Stored(o.Unstructured).Object, merge.Stored(other.Unstructured).Object); len(paths) > 0 {
				random[key.String()] = paths
			}
		}
	}
	return random, err
}

func (s *Step) adoptable(ctx context.Context, body *record.Body, repeats bool) (map[kube.Key]kube.Object, error) {
	all := map[kube.Key]kube.Object{}
	for _, h := range body.Hooks {
		if !slices.Contains(h.Events, release.HookPreInstall) && !slices.Contains(h.Events, release.HookPostInstall) {
			continue
		}
		objects, err := s.served(ctx, body, h.Manifest)
		if err != nil {
			return nil, err
		}
		for _, o := range objects {
			if o.GetName() != "" && !o.Is(kube.JobKind, kube.PodKind) && (repeats || deletion.Keeps(o.Unstructured)) {
				all[o.Key()] = o
			}
		}
	}
	return all, nil
}

// differing returns the paths through maps to the values that differ.
func differing(a, b map[string]any) (paths [][]string) {
	for _, key := range slices.Sorted(maps.Keys(a)) {
		below, isMap := a[key].(map[string]any)
		other, alsoMap := b[key].(map[string]any)
		if isMap && alsoMap {
			for _, rest := range differing(below, other) {
				paths = append(paths, append([]string{key}, rest...))
			}
		} else if !reflect.DeepEqual(a[key], b[key]) {
			paths = append(paths, []string{key})
		}
	}
	return paths
}
