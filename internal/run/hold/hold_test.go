package hold

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func at(text string) time.Time {
	moment, _ := time.Parse("2006-01-02 15:04 -07", text)
	return moment
}

func weekly(from, to string, days ...string) []api.Period {
	return []api.Period{{Days: days, From: from, To: to}}
}

func TestTheNextOpeningFollowsTheWallClock(t *testing.T) {
	office := weekly("09:00", "16:00", "Mon", "Tue", "Wed", "Thu")
	for name, c := range map[string]struct {
		allow, deny []api.Period
		now, want   string
	}{
		"inside":                       {allow: office, now: "2027-01-05 15:59 +01", want: "2027-01-05 15:59 +01"},
		"the end is outside":           {allow: office, now: "2027-01-05 16:00 +01", want: "2027-01-06 09:00 +01"},
		"over the weekend":             {allow: office, now: "2027-01-07 17:00 +01", want: "2027-01-11 09:00 +01"},
		"across midnight":              {allow: weekly("22:00", "02:00", "Fri"), now: "2027-01-09 01:59 +01", want: "2027-01-09 01:59 +01"},
		"it belongs to its first day":  {allow: weekly("22:00", "02:00", "Fri"), now: "2027-01-08 01:00 +01", want: "2027-01-08 22:00 +01"},
		"into summer time":             {allow: office, now: "2027-03-26 12:00 +01", want: "2027-03-29 09:00 +02"},
		"into winter time":             {allow: office, now: "2027-10-29 12:00 +02", want: "2027-11-01 09:00 +01"},
		"a skipped hour does not open": {allow: weekly("02:00", "03:00", "Sun"), now: "2027-03-21 04:00 +01", want: "2027-04-04 02:00 +02"},
		"a skipped start":              {allow: weekly("02:30", "04:00", "Sun"), now: "2027-03-28 01:00 +01", want: "2027-03-28 03:00 +02"},
		"an hour that comes twice":     {allow: weekly("02:00", "02:30", "Sun"), now: "2027-10-31 02:45 +02", want: "2027-10-31 02:00 +01"},
		"deny wins, with its last day": {allow: office, deny: weekly("2026-12-20", "2027-01-04"), now: "2026-12-22 10:00 +01", want: "2027-01-05 09:00 +01"},
		"deny ends inside a window":    {allow: office, deny: weekly("2027-01-05", "2027-01-05 11:30"), now: "2027-01-05 10:00 +01", want: "2027-01-05 11:30 +01"},
		"a weekly deny alone":          {deny: weekly("15:00", "", "Fri", "saturday"), now: "2027-01-08 15:00 +01", want: "2027-01-09 00:00 +01"},
		"years ahead":                  {allow: weekly("2099-01-01", "2099-01-02"), now: "2027-01-08 15:00 +01", want: "2099-01-01 00:00 +01"},
		"a skipped start, once":        {allow: weekly("2027-03-28 02:30", "2027-03-28 04:00"), now: "2027-03-28 01:00 +01", want: "2027-03-28 03:00 +02"},
		"denied for ever":              {deny: weekly("2020-01-01", "9999-12-31"), now: "2027-01-08 15:00 +01"},
		"it has passed":                {allow: weekly("2020-01-01", "2020-01-02"), now: "2027-01-08 15:00 +01"},
		"all of it is denied":          {allow: office, deny: weekly("08:00", "17:00"), now: "2027-01-08 15:00 +01"},
	} {
		calendar, err := Read(&api.Windows{TimeZone: "Europe/Berlin", Allow: c.allow, Deny: c.deny})
		require.NoError(t, err, name)
		require.Equal(t, at(c.want).UTC(), calendar.Next(at(c.now)).UTC(), name)
	}
}

func TestNothingIsOpenBeforeTheNextOpening(t *testing.T) {
	start := at("2027-03-01 00:00 +00")
	periods := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) api.Period {
		from, length := rapid.IntRange(0, 47).Draw(t, "from"), rapid.IntRange(1, 47).Draw(t, "length")
		if rapid.Bool().Draw(t, "dated") {
			return api.Period{From: start.AddDate(0, 0, from).Format(time.DateOnly), To: start.AddDate(0, 0, from+length).Format(time.DateOnly)}
		}
		clock := func(halves int) string { return fmt.Sprintf("%02d:%02d", halves/2%24, halves%2*30) }
		return weekly(clock(from), clock(from+length), rapid.SliceOfN(rapid.SampledFrom([]string{"Mon", "Sat", "Sun"}), 0, 2).Draw(t, "days")...)[0]
	}), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		zone := rapid.SampledFrom([]string{"Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"}).Draw(t, "zone")
		calendar, err := Read(&api.Windows{TimeZone: zone, Allow: periods.Draw(t, "allow"), Deny: periods.Draw(t, "deny")})
		require.NoError(t, err)
		var want time.Time
		for now := start; now.Before(start.AddDate(0, 5, 0)) && want.IsZero(); now = now.Add(15 * time.Minute) {
			if open, _ := calendar.Open(now); open {
				want = now
			}
		}
		require.Equal(t, want.UTC(), calendar.Next(start).UTC())
	})
}

func TestTheLongestFreezeHoldsAndThenTheWindow(t *testing.T) {
	now := at("2027-01-05 10:00 +00")
	calendar, err := Read(&api.Windows{TimeZone: "UTC", Allow: weekly("09:00", "16:00")})
	require.NoError(t, err)
	freeze := func(reason, until string) protocol.Freeze {
		return protocol.Freeze{By: "ada", Reason: reason, Until: at(until)}
	}
	over, noon, night, endless := freeze("over", "2027-01-05 10:00 +00"), freeze("noon", "2027-01-05 12:00 +00"), freeze("night", "2027-01-05 22:00 +00"), freeze("endless", "")
	for _, c := range []struct {
		freezes    []protocol.Freeze
		why, until string
	}{
		{freezes: []protocol.Freeze{over}},
		{[]protocol.Freeze{over, noon}, "frozen by ada until Tue 2027-01-05 12:00 UTC: noon", "2027-01-05 12:00 +00"},
		{[]protocol.Freeze{night, noon}, "frozen by ada until Tue 2027-01-05 22:00 UTC: night; then the window is closed until Wed 2027-01-06 09:00 UTC", "2027-01-06 09:00 +00"},
		{[]protocol.Freeze{noon, endless, night}, "frozen by ada with no end: endless", ""},
	} {
		got := Decide(now, calendar, c.freezes)
		require.Equal(t, c.why, got.Why)
		require.Equal(t, at(c.until).UTC(), got.Until.UTC())
	}
}
