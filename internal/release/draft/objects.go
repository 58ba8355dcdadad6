package draft

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// Admit checks that a revision can be stored and may have its objects. It notes in its mark
// what later steps must know of them, as those have neither the chart nor the cluster as it was.
func (d *Drafter) Admit(ctx context.Context, r *Revision, history record.History) error {
	change, err := d.Change(ctx, r.Body, history)
	if err != nil {
		return err
	}
	// Otherwise an object that a template makes only where its kind is served would be dropped, and deleted.
	if r.served != nil && slices.ContainsFunc(change.Earlier, func(o apply.Earlier) bool { return !r.served.Serves(o.GroupVersionKind()) }) {
		return fault.Transientf(fault.CauseDiscovery, "discovery was incomplete while the chart was rendered")
	}
	if err := d.admitHooks(ctx, r.Body); err != nil {
		return err
	}
	return d.noteObjects(ctx, r, change, history)
}

// admitHooks refuses, before anything is applied, hooks that a confined worker could not create.
func (d *Drafter) admitHooks(ctx context.Context, body *record.Body) error {
	if len(d.Cluster.AllowedNamespaces()) == 0 || d.Spec.DisableHooks {
		return nil
	}
	for _, h := range body.Hooks {
		parsed, err := kube.Parse(h.Manifest)
		if err == nil {
			_, err = d.Cluster.Resolve(ctx, parsed, d.Release(body).Namespace)
		}
		if err != nil && !errors.Is(err, kube.ErrUnknownKind) {
			return err
		}
	}
	return nil
}

func (d *Drafter) noteObjects(ctx context.Context, r *Revision, change *apply.Change, history record.History) error {
	found, err := change.Check(ctx, d.Spec.CleanupOnFail)
	if err != nil {
		return err
	}
	all, err := d.Manifest(ctx, r.Body)
	if err != nil {
		return err
	}
	WarnOfDuplicates(ctx, all)
	for i, o := range all {
		if found.Absent[o.Key()] {
			r.Mark.Absent = append(r.Mark.Absent, i)
		}
	}
	for _, key := range found.Adopted {
		r.Mark.Adopted = append(r.Mark.Adopted, key.String())
	}
	if r.Mark.Shipped, err = d.Shipped(ctx, r.input, r.Body, change.Dropped(), history); err != nil {
		return err
	}
	if r.Mark.Verb == protocol.VerbInstall && r.input != nil && !d.Spec.DisableHooks {
		r.Mark.Random, err = d.randomInHooks(ctx, r, history)
	}
	return err
}

// WarnOfDuplicates names each object that a later one replaces.
func WarnOfDuplicates(ctx context.Context, objects []kube.Object) {
	_, replaced := kube.Distinct(objects)
	for _, o := range replaced {
		warn.Printf(ctx, "%s is rendered more than once, and the last one is used", o)
	}
}

// Shipped returns the keys of those dropped objects that the chart has in crds/. Without the chart, as in
// a rollback, the record tells its own files but not its subcharts', which may then have any CRD.
func (d *Drafter) Shipped(ctx context.Context, in *Input, body *record.Body, dropped []apply.Earlier, history record.History) (keys []string, err error) {
	if len(dropped) == 0 || in != nil && !in.Chart.HasCRDs {
		return nil, nil
	}
	var parsed []*unstructured.Unstructured
	files, hasSubcharts := "", false
	if in != nil {
		parsed, err = d.CRDs(ctx, in, history)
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
