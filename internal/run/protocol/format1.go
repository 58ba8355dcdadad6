package protocol

import (
	"encoding/json"
	"strings"
)

// The first release said some things only in words. Its payloads are read here into today's
// fields, so that nothing else has to look at a message. They are told by the field's absence.

// AwaitingApproval begins the message of a cluster whose wave waits for approval. The first release's command looks for it.
const AwaitingApproval = "waiting for approval"

// UnmarshalJSON takes a note of the first release for a wait if it has a message.
func (n *Note) UnmarshalJSON(data []byte) error {
	type fields Note
	read := struct {
		*fields
		Waits *bool `json:"waits"`
	}{fields: (*fields)(n)}
	err := json.Unmarshal(data, &read)
	n.Waits = givenOr(read.Waits, n.Message != "")
	return err
}

// UnmarshalJSON does for a heartbeat what Note's does.
func (p *Progress) UnmarshalJSON(data []byte) error {
	type fields Progress
	read := struct {
		*fields
		Waits *bool `json:"waits"`
	}{fields: (*fields)(p)}
	err := json.Unmarshal(data, &read)
	p.Waits = givenOr(read.Waits, p.Message != "")
	return err
}

// UnmarshalJSON takes the first release's claim for a beginning if it has no message, which would tell of a resumption.
func (d *Decision) UnmarshalJSON(data []byte) error {
	type fields Decision
	read := struct {
		*fields
		Begins *bool `json:"begins"`
	}{fields: (*fields)(d)}
	err := json.Unmarshal(data, &read)
	d.Begins = givenOr(read.Begins, d.Work == WorkClaim && d.Message == "")
	return err
}

// UnmarshalJSON finds the awaited wave of the first release's entry by its clusters' messages.
func (j *Journal) UnmarshalJSON(data []byte) error {
	type fields Journal
	read := struct {
		*fields
		Awaited *int `json:"awaited"`
	}{fields: (*fields)(j)}
	err := json.Unmarshal(data, &read)
	wave := 0
	for _, cluster := range j.Clusters {
		if wave == 0 && strings.HasPrefix(cluster.Message, AwaitingApproval) {
			wave = cluster.Wave
		}
	}
	j.Awaited = givenOr(read.Awaited, wave)
	return err
}

func givenOr[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}
