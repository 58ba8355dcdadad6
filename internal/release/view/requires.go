package view

import (
	"cmp"
	"context"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/record"
)

// Unmet says which of the release's requirements is not met, if one is not.
func (v *View) Unmet(ctx context.Context, driver record.Driver) (redact.Text, error) {
	lacks := make([]redact.Text, len(v.Spec.Requires))
	err := kube.Each(len(lacks), func(i int) (err error) {
		required := v.Spec.Requires[i]
		if lacks[i], err = v.lacks(ctx, driver, required); lacks[i] != "" {
			lacks[i] = redact.Join(" ", redact.Own(required.Release), redact.Own(required.Version)) + ", which " + lacks[i]
		}
		return err
	})
	if err != nil && !fault.Classify(err).OfTheRoad() {
		err = fault.Because(api.ReasonRequires, redact.Errorf("requires: %w", err))
	}
	return cmp.Or(lacks...), err
}

func (v *View) lacks(ctx context.Context, driver record.Driver, required api.Requirement) (redact.Text, error) {
	namespace, name, _ := strings.Cut(required.Release, "/")
	store := record.NewStore(v.Cluster, driver, namespace, name)
	history, err := store.History(ctx)
	if err != nil {
		return "", err
	}
	head, deployed := history.SinceUninstall().Deployed()
	switch {
	case len(history.SinceUninstall()) == 0:
		return "is not installed", nil
	case !deployed:
		return redact.Sprintf("is %s", history.Newest().Status), nil
	case required.Version == "":
		return "", nil
	}
	wanted, err := semver.NewConstraint(required.Version)
	if err != nil {
		return "", fault.Permanentf("%q is not a range of versions", required.Version)
	}
	// A later revision that has failed may have put its objects in place.
	for _, since := range history {
		if since.Revision < head.Revision || since.MarkOrEmpty().Reach == record.ReachNothing {
			continue
		}
		body, err := store.Body(ctx, since)
		if err != nil {
			return "", err
		}
		if version, err := semver.NewVersion(body.ChartMetadata().Version); err != nil || !wanted.Check(version) {
			return "runs " + redact.Own(body.Chart()), nil //nolint:nilerr // What is no version is in no range.
		}
	}
	return "", nil
}
