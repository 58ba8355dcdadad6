// Package incident remembers in the cluster what a stack's receivers have been told is wrong, so that
// any machine tells of it once, and tells of its end.
package incident

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// quietTime is how long a failure that people have been told of counts as known to them.
	quietTime = time.Hour
	// KeepTime is how long a failure may be remembered outside the cluster.
	KeepTime  = 7 * 24 * time.Hour
	maxPlaces = 100
)

var numbers = regexp.MustCompile(`\d+`)

// note is an incident as it is stored.
type note struct {
	protocol.Incident
	// Places are the releases that it is about. Wide says that it is about more than those.
	Places []string `json:"places,omitempty"`
	Wide   bool     `json:"wide,omitempty"`
	// Latest is the run that has last added to it, with that Commit and Gist. Told is when that has reached people.
	Latest string    `json:"latest"`
	Commit string    `json:"commit,omitempty"`
	Gist   string    `json:"gist,omitempty"`
	Told   time.Time `json:"told,omitzero"`
	// Corrected says that all the drift has been put right at once, so that its end is no news.
	Corrected bool `json:"corrected,omitempty"`
	// A mended note stays for KeepTime, so that its run's step can be repeated, and no other machine tells of that end again.
	MendedBy string    `json:"mendedBy,omitempty"`
	MendedAt time.Time `json:"mendedAt,omitzero"`
}

// Track notes a run's last news, and says how it stands to what is noted. The cluster accounts for all failures before the time that it returns.
func Track(ctx context.Context, cluster *kube.Cluster, in protocol.TrackInput) (tracked protocol.Tracked, known time.Time, err error) {
	run, kind := in.Call.Run, "run"
	if in.News.Event == api.EventDrift {
		kind = "drift " + run.Place(in.Call.Cluster, "")
	}
	board := lease.Note[note](fmt.Sprintf("helmflow-incident-%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", run.Stack, run.Environment, kind))))
	homes := in.Audience.Posts[0].Homes
	for _, home := range homes {
		if stored, _ := board.Read(ctx, cluster, home); stored != nil { // Where it cannot be read, it cannot be written either.
			homes = []string{home}
			break
		}
	}
	for _, home := range homes {
		var exists bool
		if exists, err = board.Edit(ctx, cluster, home, func(stored *note) *note {
			if stored != nil {
				known = cmp.Or(stored.MendedAt, in.News.At)
			}
			stored, tracked = follow(stored, in)
			return stored
		}); exists {
			break
		}
	}
	return tracked, known, err
}

// follow is the rule. stored is nil if nothing is wrong.
func follow(stored *note, in protocol.TrackInput) (*note, protocol.Tracked) {
	news, run := in.News, in.Call.Run
	fine := news.Event == api.EventSucceeded || news.Event == api.EventDrift && len(news.Troubles) == 0
	if stored != nil && stored.MendedBy != "" && stored.MendedBy != run.ID {
		if (fine || in.Told) && news.At.Sub(stored.MendedAt) < KeepTime {
			return stored, protocol.Tracked{}
		}
		stored = nil
	}
	switch {
	case stored == nil && (fine || in.Told), fine && news.Unsure:
		return stored, protocol.Tracked{}
	case in.Told:
		if stored.Latest == run.ID {
			stored.Told = news.At
		}
		return stored, protocol.Tracked{}
	case fine:
		return stored.mend(in)
	case stored == nil:
		stored = &note{Incident: protocol.Incident{Run: run.ID, Since: news.At}, Corrected: true}
	}
	places, gist := placesOf(in)
	repeats := stored.Gist == gist && news.At.Sub(stored.Told) < quietTime
	if news.Event == api.EventDrift {
		repeats = stored.Latest != "" && !slices.ContainsFunc(places, func(place string) bool { return !slices.Contains(stored.Places, place) })
		if news.Unsure {
			places = append(places, stored.Places...)
		}
		stored.Places = nil
	}
	stored.Places = slices.Compact(slices.Sorted(slices.Values(append(stored.Places, places...))))
	stored.Wide = stored.Wide || news.More > 0 || len(places) < max(len(news.Troubles), 1) || len(stored.Places) > maxPlaces
	stored.Places = stored.Places[:min(len(stored.Places), maxPlaces)]
	stored.Corrected = stored.Corrected && len(places) > 0 && !slices.ContainsFunc(news.Troubles, func(t protocol.Trouble) bool { return t.State != string(protocol.AnswerCorrected) })
	if repeats && stored.Latest != run.ID {
		return stored, protocol.Tracked{Repeats: &stored.Incident}
	}
	if stored.Latest, stored.Commit, stored.Gist, stored.Told = run.ID, run.Origin.Commit, gist, (time.Time{}); !slices.Contains(stored.Events, news.Event) {
		stored.Events = append(stored.Events, news.Event)
	}
	return stored, protocol.Tracked{}
}

func (n *note) mend(in protocol.TrackInput) (*note, protocol.Tracked) {
	n.Places = slices.DeleteFunc(n.Places, func(place string) bool { return slices.Contains(in.Audience.Covers, place) })
	switch left := in.Audience.Partial && (n.Wide || len(n.Places) > 0); {
	case left && n.Commit != "" && n.Commit == in.Call.Run.Origin.Commit:
		return n, protocol.Tracked{Leaves: &n.Incident}
	case left:
		return n, protocol.Tracked{}
	case n.Corrected:
		return nil, protocol.Tracked{}
	}
	n.MendedBy, n.MendedAt = in.Call.Run.ID, in.News.At
	return n, protocol.Tracked{Mends: &n.Incident}
}

// placesOf also sums the trouble up. Of a message only the beginning counts, without its numbers: the rest names pods and times.
func placesOf(in protocol.TrackInput) (places []string, gist string) {
	parts := []string{string(in.News.Event), in.Call.Run.Origin.Commit}
	for _, t := range in.News.Troubles {
		place := in.Call.Run.Place(t.Cluster, t.Release)
		if parts = append(parts, fmt.Sprintf("%s %s %.60s", place, t.State, numbers.ReplaceAllString(t.Message, ""))); t.Release != "" {
			places = append(places, place)
		}
	}
	slices.Sort(parts)
	return places, fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}
