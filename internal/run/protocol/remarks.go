package protocol

import (
	"fmt"
	"slices"
	"strings"

	"github.com/helmflow/helmflow/api"
)

// The bounds of one release's remarks, which go into several histories.
const (
	maxWarnings     = 30
	maxWarningBytes = 600
	maxOutputBytes  = 16 << 10
)

// Remarks is what a step has to tell the user, whatever its outcome. It is part of
// the step's output, or the details of its error. Its text has been masked.
type Remarks struct {
	Warnings []string         `json:"warnings,omitempty"`
	Output   []api.HookOutput `json:"output,omitempty"`
}

// Remarked is implemented by pointers to the outputs that hold Remarks.
type Remarked interface{ Remarked() *Remarks }

// Remarked returns the remarks themselves, and so those within any output.
func (r *Remarks) Remarked() *Remarks { return r }

// moreWarnings stands in for those beyond the bound.
var moreWarnings = fmt.Sprintf("there are more than %d warnings; a plan shows those that can be known beforehand", maxWarnings)

// Add takes in what is new of more, as far as the bounds allow. Of hooks' output the last is kept.
func (r *Remarks) Add(more Remarks) {
	for _, warning := range more.Warnings {
		if len(warning) > maxWarningBytes {
			warning = strings.ToValidUTF8(warning[:maxWarningBytes-len("…")], "") + "…"
		}
		if len(r.Warnings) >= maxWarnings && !slices.Contains(r.Warnings, warning) {
			warning = moreWarnings
		}
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	r.Output = slices.Concat(r.Output, more.Output)
	room := maxOutputBytes
	for i, output := range slices.Backward(r.Output) {
		if len(output.Log) > room {
			r.Output[i].Log = "…" + strings.ToValidUTF8(output.Log[len(output.Log)-max(room-len("…"), 0):], "")
		}
		room -= min(len(output.Log), room)
	}
}

// Size is about the number of bytes that the remarks take.
func (r Remarks) Size() (size int) {
	for _, warning := range r.Warnings {
		size += len(warning)
	}
	for _, output := range r.Output {
		size += len(output.Hook) + len(output.Log)
	}
	return size
}
