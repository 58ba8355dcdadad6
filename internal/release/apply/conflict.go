package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/merge"
)

// shownConflicts bounds the fields that a message names for one manager.
const shownConflicts = 8

// conflict is a field that another manager has set to something else.
type conflict struct {
	field string
	with  metav1.ManagedFieldsEntry
}

// conflictingManager reads what printManager in k8s.io/apimachinery's managedfields writes.
var conflictingManager = regexp.MustCompile(`^conflict with ("(?:[^"\\]|\\.)*")(?: with subresource "([^"]*)")?`)

func conflictsIn(err error) (conflicts []conflict) {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Details == nil {
		return nil
	}
	for _, cause := range status.ErrStatus.Details.Causes {
		if cause.Type != metav1.CauseTypeFieldManagerConflict {
			continue
		}
		found := conflict{field: cause.Field, with: metav1.ManagedFieldsEntry{Manager: cause.Message}}
		if match := conflictingManager.FindStringSubmatch(cause.Message); match != nil {
			found.with.Manager, _ = strconv.Unquote(match[1]) // The apiserver has quoted it.
			found.with.Subresource = match[2]
		}
		conflicts = append(conflicts, found)
	}
	return conflicts
}

// ownership are the fields that name the release. Whether an object may be taken has been judged before.
var ownership = []string{
	".metadata.labels." + kube.ManagedByLabel,
	".metadata.annotations." + nameAnnotation,
	".metadata.annotations." + namespaceAnnotation,
}

// standing leaves out the conflicts over ownership, with the release's own past, with the tool that it has moved in from,
// with AKS, whose part is kept, and with an autoscaler that has gone.
func (c *Change) standing(ctx context.Context, o kube.Object, live *unstructured.Unstructured, conflicts []conflict) (standing []conflict, err error) {
	for _, found := range conflicts {
		manager := found.with.Manager
		yields := merge.ActsForHelm(live, manager) || merge.Deployer(manager) || manager == merge.Enforcer
		stands := !yields && !slices.Contains(ownership, found.field)
		if stands && merge.Scales(found.with) {
			if stands, err = c.stillScales(ctx, workloadOf(o.Key()), found.with); err != nil {
				return nil, err
			}
		}
		if stands {
			standing = append(standing, found)
		}
	}
	return standing, nil
}

// fieldConflict is the release's fault, though its status is that of a write which came too late.
type fieldConflict struct {
	error
	conflicts []conflict
}

func (fieldConflict) Status() metav1.Status {
	return metav1.Status{Reason: metav1.StatusReasonConflict}
}

func conflictError(o kube.Object, conflicts []conflict) error {
	fields := map[string][]string{}
	for _, found := range conflicts {
		fields[found.with.Manager] = append(fields[found.with.Manager], found.field)
	}
	var parts []string
	for _, manager := range slices.Sorted(maps.Keys(fields)) {
		named := slices.Compact(slices.Sorted(slices.Values(fields[manager])))
		if more := len(named) - shownConflicts; more > 0 {
			named = append(named[:shownConflicts], fmt.Sprintf("and %d more", more))
		}
		parts = append(parts, fmt.Sprintf("%q over %s", manager, strings.Join(named, ", ")))
	}
	return fault.Failf(api.ReasonConflict, "%w", fieldConflict{redact.Errorf(
		"%s is in conflict with the field manager %s; set forceConflicts: true (--force-conflicts) to take the fields, or leave them out of the chart",
		o, strings.Join(parts, ", and with ")), conflicts})
}
