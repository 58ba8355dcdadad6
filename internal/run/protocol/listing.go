package protocol

import (
	"time"

	"github.com/helmflow/helmflow/api"
)

// Made is what another environment needs to get the same as a revision has.
type Made struct {
	api.Provenance
	// Content is the digest of the chart's own files. It is empty where nothing is known.
	Content string `json:"content,omitempty"`
	// Version and Archive fetch a remote chart again.
	Version string `json:"version,omitempty"`
	Archive string `json:"archive,omitempty"`
	// Dependencies were fetched for the chart, and Complete is the digest of its files with theirs.
	// A revision of an older helmflow has neither.
	Dependencies []api.Dependency `json:"dependencies,omitempty"`
	Complete     string           `json:"complete,omitempty"`
	// Stackless says that no stack has rendered it, whichever has had it since.
	Stackless bool `json:"stackless,omitempty"`
}

// Listing is what a release's newest revision runs.
type Listing struct {
	Status     string    `json:"status"`
	Chart      string    `json:"chart,omitempty"`
	Version    string    `json:"version,omitempty"`
	AppVersion string    `json:"appVersion,omitempty"`
	Images     []string  `json:"images,omitempty"`
	Updated    time.Time `json:"updated,omitzero"`
	// FailedImages are those that only the newest revision has, if that has failed. Images are then the deployed one's.
	FailedImages []string `json:"failedImages,omitempty"`
	// The rest is known only of a revision that helmflow has written last.
	Run         string     `json:"run,omitempty"`
	Origin      api.Origin `json:"origin,omitzero"`
	Environment string     `json:"environment,omitempty"`
	TestsFailed bool       `json:"testsFailed,omitempty"`
	Made        Made       `json:"made,omitzero"`
	Proof       Proof      `json:"proof,omitzero"`
	// Unsettled is empty if the revision is final. Else it says why not, as in "has tests that have not ended".
	Unsettled string `json:"unsettled,omitempty"`
	// Running has the variables that the release runs, or is getting. A Given one that Vars lacks is no longer known.
	Running api.Provenance `json:"running,omitzero"`
}

// Proof is what soaks have found of a revision.
type Proof struct {
	// Own and Wave say that it has passed the release's soak, and the stack's.
	Own  bool `json:"own,omitempty"`
	Wave bool `json:"wave,omitempty"`
	// Rejection says why it has been rejected.
	Rejection string `json:"rejection,omitempty"`
}

// Versions are the newest that a chart's source has. Both are empty for a source that has no list, such as an archive's URL.
type Versions struct {
	InRange string `json:"inRange,omitempty"`
	Newest  string `json:"newest,omitempty"`
}

// Log is the end of what one container has printed, masked.
type Log struct {
	// ID stands for this run of the container.
	ID       string `json:"id"`
	Run      string `json:"run,omitempty"`
	Revision int    `json:"revision"`
	// Event is empty for a pod that has kept the release from being ready. Object reads like "Job/migrate".
	Event     string `json:"event,omitempty"`
	Object    string `json:"object"`
	Pod       string `json:"pod"`
	Container string `json:"container"`
	// Cut says that earlier lines may be missing, or the middle of a long one.
	Cut   bool      `json:"cut,omitempty"`
	Lines []LogLine `json:"lines"`
}

// LogLine has the time that its node gave it.
type LogLine struct {
	Time time.Time `json:"time,omitzero"`
	Text string    `json:"text"`
}
