package draft

import (
	"context"
	"errors"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/warn"
)

// Method returns what decides how the revision that follows history is applied.
func (d *Drafter) Method(ctx context.Context, history record.History) (decide.Method, error) {
	newest := history.SinceUninstall().Newest()
	method := decide.Method{Asked: d.Spec.ServerSideApply, Replace: d.Spec.ForceReplace, First: newest.Revision == 0, Last: newest.MarkOrEmpty().ServerSide}
	if method.First || newest.MarkOrEmpty().Digest != "" {
		return method, nil
	}
	body, err := d.Body(ctx, newest)
	if err == nil {
		method.Last = body.ServerSide()
	} else if !errors.Is(err, record.ErrCorrupt) {
		return method, err
	}
	return method, nil
}

// SetMethod notes in a newly rendered revision how it is to be applied.
func (d *Drafter) SetMethod(ctx context.Context, body *record.Body, history record.History) error {
	method, err := d.Method(ctx, history)
	if err != nil {
		return err
	}
	if method.ServerSide() || d.Spec.HelmVersion == api.Helm4 {
		body.SetMethod(method.ServerSide())
	}
	if method.Last && !method.ServerSide() {
		way := "set serverSideApply: true (--server-side=true for helmflow upgrade)"
		if method.Replace {
			way = "leave forceReplace out, and " + way
		}
		warn.Printf(ctx, "revision %d was applied server-side, and this one is applied client-side; to stay server-side, %s", history.Newest().Revision, redact.Own(way))
	}
	return nil
}
