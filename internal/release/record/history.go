// Package record reads and writes Helm's release records. Unlike Helm's own
// driver it makes every write conditional, lists metadata only, and keeps the
// fields that it does not know.
package record

import (
	"slices"
	"strconv"
	"time"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Head is a record's metadata.
type Head struct {
	Name     string
	Revision int
	// Status is the label's.
	Status release.Status
	// Mark is nil unless helmflow wrote the record last.
	Mark *Mark
	Meta metav1.ObjectMeta
}

func newHead(meta metav1.ObjectMeta) Head {
	revision, _ := strconv.Atoi(meta.Labels["version"])
	meta.ManagedFields = nil
	return Head{
		Name: meta.Labels["name"], Revision: revision, Status: release.Status(meta.Labels["status"]),
		Mark: parseMark(meta.Annotations), Meta: meta,
	}
}

// Open reports whether the status says that an operation is under way.
func (h Head) Open() bool { return h.Status.IsPending() || h.Status == release.StatusUninstalling }

// UnderWay reports whether the revision is open, or its tests are.
func (h Head) UnderWay() bool { return h.Open() || h.Deployed() && h.MarkOrEmpty().Tests.Open() }

// Deployed reports whether that is the status.
func (h Head) Deployed() bool { return h.Status == release.StatusDeployed }

// OwnedBy reports whether the record carries the owner's token.
func (h Head) OwnedBy(owner Owner) bool { return h.Mark != nil && h.Mark.Owner.Token == owner.Token }

// Written is when the record was last written, by its own timestamps. One that lies well after now is of a wrong clock.
func (h Head) Written(now time.Time) time.Time {
	created := h.Meta.CreationTimestamp.Time
	seconds, _ := strconv.ParseInt(h.Meta.Labels["modifiedAt"], 10, 64) // A record need not have the label.
	modified := time.Unix(seconds, 0)
	if modified.After(created) && modified.Before(now.Add(time.Minute)) {
		return modified
	}
	return created
}

// MarkOrEmpty returns a copy of the mark that is safe to read on any record.
func (h Head) MarkOrEmpty() Mark {
	if h.Mark == nil {
		return Mark{}
	}
	return *h.Mark
}

// UserLabels returns the labels that are not Helm's own.
func (h Head) UserLabels() map[string]string {
	labels := map[string]string{}
	for key, value := range h.Meta.Labels {
		if !slices.Contains(systemLabels, key) {
			labels[key] = value
		}
	}
	return labels
}

var systemLabels = []string{"name", "owner", "status", "version", "createdAt", "modifiedAt"}

// History is a release's records, oldest first.
type History []Head

// Newest returns the last record, or the zero Head, whose Revision is 0.
func (h History) Newest() Head {
	if len(h) == 0 {
		return Head{}
	}
	return h[len(h)-1]
}

// Find returns the record of a revision.
func (h History) Find(revision int) (Head, bool) {
	for _, head := range h {
		if head.Revision == revision {
			return head, true
		}
	}
	return Head{}, false
}

// Before returns the records older than a revision.
func (h History) Before(revision int) History {
	for len(h) > 0 && h.Newest().Revision >= revision {
		h = h[:len(h)-1]
	}
	return h
}

// SinceUninstall returns the records of the release's present life.
func (h History) SinceUninstall() History {
	if i := h.last(release.StatusUninstalled); i >= 0 {
		return h[i+1:]
	}
	return h
}

// Reinstated returns the history as it was before an uninstall marked its newest record.
func (h History) Reinstated() History {
	was := h.Newest().MarkOrEmpty().Was
	if was == "" {
		return h
	}
	h = slices.Clone(h)
	h[len(h)-1].Status = was
	return h
}

// Live returns the records whose objects may be in the cluster: the last one
// that was deployed, and all after it.
func (h History) Live() History {
	h = h.SinceUninstall()
	i := h.last(release.StatusDeployed)
	if i < 0 {
		i = h.last(release.StatusSuperseded)
	}
	return h[max(i, 0):]
}

// Deployed returns the newest record with that status.
func (h History) Deployed() (Head, bool) {
	h = h.SinceUninstall()
	if i := h.last(release.StatusDeployed); i >= 0 {
		return h[i], true
	}
	return Head{}, false
}

// EverDeployed reports whether the release got past its install in its present life.
func (h History) EverDeployed() bool {
	return slices.ContainsFunc(h.SinceUninstall(), func(head Head) bool {
		return head.Status == release.StatusDeployed || head.Status == release.StatusSuperseded ||
			head.MarkOrEmpty().Was == release.StatusDeployed
	})
}

// NextVerb is what a deploy's new revision would be.
func (h History) NextVerb() protocol.Verb {
	if h.EverDeployed() {
		return protocol.VerbUpgrade
	}
	return protocol.VerbInstall
}

// RepeatsInstall reports whether that would be an install which follows a failed one.
func (h History) RepeatsInstall() bool { return !h.EverDeployed() && len(h.SinceUninstall()) > 0 }

// Untidy reports whether a revision other than the newest is marked as deployed.
func (h History) Untidy() bool {
	return slices.ContainsFunc(h.Before(h.Newest().Revision), Head.Deployed)
}

// Claim returns the newest claim on the release.
func (h History) Claim() Claim {
	for _, head := range slices.Backward(h.SinceUninstall()) {
		if mark := head.MarkOrEmpty(); mark.Claim.Stack != "" || mark.Undoes {
			return mark.Claim
		}
	}
	return Claim{}
}

func (h History) last(status release.Status) int {
	for i, head := range slices.Backward(h) {
		if head.Status == status {
			return i
		}
	}
	return -1
}
