package decide

import (
	"slices"

	"github.com/helmflow/helmflow/internal/release/record"
)

// Prune returns the oldest records to delete so that keep remain; 0 keeps all.
// Whatever keep says, it spares the newest record, the revisions that a rollback or an undoing would go back to, and
// every record that the next upgrade needs in order to remove what it left behind.
func Prune(history record.History, keep int, targets ...int) record.History {
	if keep <= 0 {
		return nil
	}
	spared := map[int]bool{history.Newest().Revision: true}
	for _, revision := range targets {
		spared[revision] = true
	}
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
