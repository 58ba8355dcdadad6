package decide

import (
	"slices"

	"github.com/helmflow/helmflow/internal/release/record"
)

// Prune returns the oldest records to delete so that keep remain; 0 keeps all.
// Whatever keep says, it spares the newest record, the revision lastGood, the last that was rejected, and
// every record that the next upgrade needs in order to remove what it left behind.
func Prune(history record.History, keep, lastGood int) record.History {
	if keep <= 0 {
		return nil
	}
	spared := map[int]bool{history.Newest().Revision: true, lastGood: true}
	spared[lastRejected(history)] = true
	live := history.Live()
	if len(live) > 0 && live.EverDeployed() {
		spared[live[0].Revision] = true
	}
	for _, head := range slices.Backward(live) {
		reach := head.MarkOrEmpty().Reach
		if reach != record.ReachNothing {
			spared[head.Revision] = true
		}
		if reach == record.ReachAll {
			break // Applying it has removed what earlier ones left.
		}
	}
	var pruned record.History
	for _, head := range history {
		if len(history)-len(pruned) > keep && !spared[head.Revision] {
			pruned = append(pruned, head)
		}
	}
	return pruned
}

// lastRejected returns the newest revision whose input has not been tried again since its rejection, or 0.
func lastRejected(history record.History) int {
	tried := map[string]bool{}
	for _, head := range slices.Backward(history) {
		mark := head.MarkOrEmpty()
		if mark.Proof.Rejection != "" && !tried[mark.Digest] {
			return head.Revision
		}
		tried[mark.Digest] = true
	}
	return 0
}
