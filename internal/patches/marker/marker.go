// Package marker reads what workflow.SideEffect has written into a history.
//
// The SDK calls that format private. But no public API lets a workflow add an entry to its
// history that a client can read without a worker, and released commands read these entries.
package marker

import (
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/converter"
)

// SideEffect returns the value that an event holds, if the event is a side effect.
func SideEffect[T any](event *historypb.HistoryEvent) (value T, found bool, err error) {
	marker := event.GetMarkerRecordedEventAttributes()
	if marker.GetMarkerName() != "SideEffect" {
		return value, false, nil
	}
	err = converter.GetDefaultDataConverter().FromPayloads(marker.GetDetails()["data"], &value)
	return value, true, err
}
