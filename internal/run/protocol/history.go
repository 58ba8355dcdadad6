package protocol

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
)

// HistoryTime is how long the cluster keeps what has changed.
const HistoryTime = 400 * 24 * time.Hour

// Nobody is who has made a change that has followed from a failure by itself.
const Nobody = "helmflow"

// Past is one change of a release. Its JSON is what "history" prints.
type Past struct {
	At      time.Time `json:"at"`
	Cluster string    `json:"cluster,omitempty"`
	Release string    `json:"release"`
	// Operation is install, upgrade, rollback, uninstall, correct, unblock, freeze or unfreeze.
	Operation string `json:"operation"`
	// From is the revision before, and Source the one that a rollback has copied.
	From      int    `json:"fromRevision,omitempty"`
	Revision  int    `json:"revision,omitempty"`
	Source    int    `json:"sourceRevision,omitempty"`
	FromChart string `json:"fromChart,omitempty"`
	Chart     string `json:"chart,omitempty"`
	// Images and Vars are those that have changed.
	Images []api.Shift `json:"images,omitempty"`
	Vars   []api.Shift `json:"vars,omitempty"`

	By string `json:"by"`
	// Verified says that a policy has found who that is.
	Verified bool   `json:"verified,omitempty"`
	Reason   string `json:"reason"`
	// Automatic says that a failure has led to it, and OtherTool that helmflow has not made it.
	Automatic bool  `json:"automatic,omitempty"`
	OtherTool bool  `json:"otherTool,omitempty"`
	Approvals []Say `json:"approvals,omitempty"`
	Override  *Say  `json:"override,omitempty"`

	Stack   string `json:"stack,omitempty"`
	Run     string `json:"run,omitempty"`
	Commit  string `json:"commit,omitempty"`
	Outcome string `json:"outcome"`
	Detail  string `json:"detail,omitempty"`
}

// Say is what a person has said to a change.
type Say struct {
	By       string `json:"by"`
	Verified bool   `json:"verified,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

// Period is the time from Since up to Until. Either may be zero, for no bound.
type Period struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// Has reports whether a moment lies within it.
func (p Period) Has(moment time.Time) bool {
	return !moment.Before(p.Since) && (p.Until.IsZero() || moment.Before(p.Until))
}

// OnRecord returns what a revision keeps of its run's origin.
func OnRecord(origin api.Origin) api.Origin {
	origin.Pipeline = ""
	return origin
}

// ImageShifts returns the repositories whose tags differ. Where just one goes and just one comes, those are one shift.
func ImageShifts(before, after []string) []api.Shift {
	all := Shifts(tagsOf(before), tagsOf(after))
	var gone, come []int
	for i, shift := range all {
		if shift.To == "" {
			gone = append(gone, i)
		} else if shift.From == "" {
			come = append(come, i)
		}
	}
	if len(gone) != 1 || len(come) != 1 {
		return all
	}
	all[gone[0]].NewName, all[gone[0]].To = all[come[0]].Name, all[come[0]].To
	return slices.Delete(all, come[0], come[0]+1)
}

// tagsOf returns those of each image's repository. An image with none has "latest".
func tagsOf(images []string) map[string]string {
	tags := map[string]string{}
	for _, image := range slices.Compact(slices.Sorted(slices.Values(images))) {
		if image == "" {
			continue
		}
		name, tag := strings.LastIndex(image, "/")+1, "latest"
		if at := strings.IndexAny(image[name:], ":@"); at >= 0 {
			image, tag = image[:name+at], image[name+at+1:]
		}
		tags[image] = Joined(" and ", tags[image], tag)
	}
	return tags
}

// Shifts returns the entries that differ, by their names.
func Shifts(before, after map[string]string) (all []api.Shift) {
	names := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if before[name] != after[name] {
			all = append(all, api.Shift{Name: name, From: before[name], To: after[name]})
		}
	}
	return all
}
