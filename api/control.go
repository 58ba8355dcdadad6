package api

import "time"

// Windows say when a run may begin to change a cluster.
type Windows struct {
	// TimeZone is a name such as "Europe/Berlin".
	TimeZone string `json:"timeZone"`
	// Allow is always if it is empty. Deny wins over it.
	Allow []Period `json:"allow,omitempty"`
	Deny  []Period `json:"deny,omitempty"`
}

// Period comes back each week, if From and To are times of day such as "09:00" or are empty. It then belongs to the day
// on which it begins. With dates, such as "2026-12-20" or "2026-12-20 18:00", it comes once. A bare date in To includes that day.
type Period struct {
	// Days are such as "Mon". Empty means all.
	Days   []string `json:"days,omitempty"`
	From   string   `json:"from,omitempty"`
	To     string   `json:"to,omitempty"`
	Reason string   `json:"reason,omitempty"`
}

// Order is a signal that a run has got, or the override that it was started with, and what has come of it.
type Order struct {
	// Name is the signal's, or OrderOverride.
	Name string    `json:"name"`
	At   time.Time `json:"at"`
	Signal
	Answer  string `json:"answer,omitempty"`
	Refused bool   `json:"refused,omitempty"`
	// Verified says that a cluster's policy has found who it is By.
	Verified bool `json:"verified,omitempty"`
}

// OrderOverride is the name of the order to go through freezes and closed windows.
const OrderOverride = "override"

// Approval is what a wave that waits for approval would do.
type Approval struct {
	Wave int `json:"wave"`
	// Preview counts the times that the wave has asked. It asks again if it would do something that it has not shown.
	Preview int       `json:"preview"`
	Until   time.Time `json:"until"`
	// Approvers is how many people must approve, where a cluster's policy says so.
	Approvers int `json:"approvers,omitempty"`
	// Changes has the destructive ones first, and More counts those that are left out, once for each cluster.
	Changes []Change `json:"changes"`
	More    int      `json:"more,omitempty"`
}

// Change is what a run would do to one release, on some clusters.
type Change struct {
	// Release is empty if nothing is known of the clusters.
	Release  string   `json:"release,omitempty"`
	Clusters []string `json:"clusters,omitempty"`
	// MoreClusters counts those that are left out.
	MoreClusters int `json:"moreClusters,omitempty"`
	// Action is install, upgrade, uninstall, repair, or unknown with a Note that says why.
	Action string `json:"action"`
	// From and To are the charts' NAME-VERSION.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// Destroys has the volume claims, namespaces and CRDs that it deletes.
	Destroys []string `json:"destroys,omitempty"`
	// Recreates has the objects that it deletes and makes anew, each with what that does to its pods.
	Recreates []string `json:"recreates,omitempty"`
	// Images and Vars are those that change, or the first of them.
	Images []Shift `json:"images,omitempty"`
	Vars   []Shift `json:"vars,omitempty"`
	// Fails says why it will fail, and Frozen which freeze holds it.
	Fails  string `json:"fails,omitempty"`
	Frozen string `json:"frozen,omitempty"`
	Note   string `json:"note,omitempty"`
	// Unshown says what is new about it, if the wave asks again.
	Unshown string `json:"unshown,omitempty"`
}

// Shift is a variable or an image's repository, with its value or its tag before and after. Either is empty where there is none.
type Shift struct {
	Name string `json:"name"`
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// NewName is the repository that takes the place of Name, if another does. To is then its tag.
	NewName string `json:"newName,omitempty"`
}
