package precedence

import "time"

// skew is how far the clocks of one Temporal's servers may differ.
const skew = 5 * time.Second

// Turn is a run's place among those that meet on a cluster.
type Turn struct {
	// Run is the ID that people know the run by, and Realm identifies its Temporal namespace.
	Run   string `json:"run,omitempty"`
	Realm string `json:"realm,omitempty"`
	// RunStarted orders the runs of one realm.
	RunStarted time.Time `json:"runStarted,omitzero"`
	// Stamp orders those of different realms: it is the cluster's count of writes at the run's first look.
	// It is 0 if the run has not looked before it took a lock.
	Stamp uint64 `json:"stamp,omitempty"`
}

// After reports whether t, which is on record, is newer than the run that asks. now and stamp are the present by the
// asker's Temporal and by the cluster. Of two that have looked at the same moment, the one on record wins.
func (t Turn) After(asker Turn, now time.Time, stamp uint64) bool {
	switch {
	case t.Run == "" || t.Run == asker.Run:
		return false
	case t.Realm != asker.Realm:
		return asker.Stamp != 0 && asker.Stamp <= t.Stamp && t.Stamp <= stamp // A restored cluster counts anew.
	}
	return Party{ID: asker.Run, StartedAt: asker.RunStarted}.Rank(Party{ID: t.Run, StartedAt: t.RunStarted}, now) == Newer
}
