package hold

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // A worker's image has no zones of its own.

	"github.com/helmflow/helmflow/api"
)

const (
	// MaxPeriods bounds allow and deny together.
	MaxPeriods = 100
	// cycle is how long weekly periods may take to open, if a change of the clocks swallows one opening.
	cycle = 15 * 24 * time.Hour
	day   = 24 * time.Hour
	// Horizon is where never begins: Temporal has no longer timer.
	Horizon = 100 * 365 * day
)

// Calendar is windows that have been read. It goes by the zone's wall clock, so an hour that is skipped
// never opens, and one that comes twice opens twice.
type Calendar struct {
	zone        *time.Location
	allow, deny []period
}

// period comes once if it has a start, and else weekly.
type period struct {
	start, end time.Time
	days       [7]bool
	from, to   time.Duration
	reason     string
}

// Read checks windows. Nil is always open.
func Read(windows *api.Windows) (Calendar, error) {
	if windows == nil {
		return In(time.UTC), nil
	}
	if len(windows.Allow)+len(windows.Deny) > MaxPeriods {
		return Calendar{}, fmt.Errorf("there are more than the limit of %d periods: remove those that have passed", MaxPeriods)
	}
	zone, err := Zone(windows.TimeZone)
	if err != nil {
		return Calendar{}, err
	}
	c := Calendar{zone: zone}
	for i, written := range slices.Concat(windows.Allow, windows.Deny) {
		p, err := readPeriod(written, zone)
		if err != nil {
			return Calendar{}, err
		} else if i < len(windows.Allow) {
			c.allow = append(c.allow, p)
		} else {
			c.deny = append(c.deny, p)
		}
	}
	return c, nil
}

// Zone refuses the name Local, which means something else on each machine.
func Zone(name string) (*time.Location, error) {
	zone, err := time.LoadLocation(name)
	if err != nil || name == "" || name == "Local" || name == "localtime" {
		return nil, fmt.Errorf("%q is not a time zone: write one such as Europe/Berlin or UTC", name)
	}
	return zone, nil
}

// CheckPeriod says what is wrong with one.
func CheckPeriod(written api.Period, zone *time.Location) error {
	_, err := readPeriod(written, zone)
	return err
}

func readPeriod(written api.Period, zone *time.Location) (period, error) {
	p := period{reason: written.Reason}
	if written.From == "" && written.To == "" && len(written.Days) == 0 {
		return p, errors.New("a period needs days, or from and to")
	}
	start, startErr := Moment(written.From, zone)
	end, endErr := Moment(written.To, zone)
	if startErr != nil && endErr != nil {
		return p, p.readWeekly(written)
	}
	if p.start, p.end = start, end; len(written.To) == len(time.DateOnly) {
		p.end = onWall(time.Date(end.Year(), end.Month(), end.Day()+1, 0, 0, 0, 0, time.UTC), zone)
	}
	switch err := cmp.Or(startErr, endErr); {
	case err != nil:
		return p, fmt.Errorf("from and to must both be dates, or both times of day, and %w", err)
	case len(written.Days) > 0:
		return p, errors.New("a period with dates comes once: remove days")
	case !p.end.After(p.start):
		return p, errors.New("it ends before it begins, or summer time skips it: to must lie after from")
	}
	return p, nil
}

func (p *period) readWeekly(written api.Period) error {
	for weekday := range time.Weekday(7) {
		p.days[weekday] = len(written.Days) == 0
	}
	for _, name := range written.Days {
		known := false
		for weekday := range time.Weekday(7) {
			if strings.EqualFold(name, weekday.String()) || strings.EqualFold(name, weekday.String()[:3]) {
				p.days[weekday], known = true, true
			}
		}
		if !known {
			return fmt.Errorf("%q is not a day: list Mon, Tue, Wed, Thu, Fri, Sat or Sun", name)
		}
	}
	var fromErr, toErr error
	p.from, fromErr = timeOfDay(cmp.Or(written.From, "00:00"))
	p.to, toErr = timeOfDay(cmp.Or(written.To, "24:00"))
	if err := cmp.Or(fromErr, toErr); err != nil || p.from != p.to && p.from != day {
		return err
	}
	return errors.New("it begins when it ends: for whole days, leave from and to out")
}

func timeOfDay(text string) (time.Duration, error) {
	if text == "24:00" {
		return day, nil
	}
	clock, err := time.Parse("15:04", text)
	if err != nil {
		return 0, fmt.Errorf(`%q is no time of day and no date: write "09:00", 2026-12-20 or "2026-12-20 18:00"`, text)
	}
	return sinceMidnight(clock), nil
}

func sinceMidnight(t time.Time) time.Duration {
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

// onWall returns when the zone's clocks show what UTC's show at a time, or else when they jump past that.
func onWall(wall time.Time, zone *time.Location) time.Time {
	moment := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(), 0, zone)
	_, offset := moment.Zone()
	start, end := moment.ZoneBounds()
	return [...]time.Time{end, moment, start}[1+cmp.Compare(moment.Unix()+int64(offset), wall.Unix())]
}

// Moment reads a date, which stands for its start, or a date with a time.
func Moment(text string, zone *time.Location) (time.Time, error) {
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", time.RFC3339} {
		if moment, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil && strings.Contains(layout, "Z") {
			return moment, nil
		} else if err == nil {
			return onWall(moment, zone), nil
		}
	}
	return time.Time{}, fmt.Errorf(`%q is no date: write 2026-12-20, "2026-12-20 18:00" or 2026-12-20T18:00:00Z`, text)
}

// has takes a time in the calendar's zone.
func (p period) has(t time.Time) bool {
	if !p.start.IsZero() {
		return !t.Before(p.start) && t.Before(p.end)
	}
	today, clock := t.Weekday(), sinceMidnight(t)
	if p.from < p.to {
		return p.days[today] && p.from <= clock && clock < p.to
	}
	return p.days[today] && p.from <= clock || p.days[(today+6)%7] && clock < p.to
}

// Open reports whether a time lies inside the windows, and if not, gives the reason that the denying period has.
func (c Calendar) Open(t time.Time) (open bool, reason string) {
	t = t.In(c.zone)
	has := func(p period) bool { return p.has(t) }
	if i := slices.IndexFunc(c.deny, has); i >= 0 {
		return false, c.deny[i].reason
	}
	return len(c.allow) == 0 || slices.ContainsFunc(c.allow, has), ""
}

// Next returns the first time from t on that is open, or zero if there is none.
func (c Calendar) Next(t time.Time) time.Time { return c.next(t, true) }

// NextClosed is Next for the first time that is not.
func (c Calendar) NextClosed(t time.Time) time.Time { return c.next(t, false) }

// next relies on all weeks being alike between two edges of the periods that come once.
func (c Calendar) next(t time.Time, wanted bool) time.Time {
	edges := []time.Time{t}
	for _, p := range slices.Concat(c.allow, c.deny) {
		edges = append(edges, p.start, p.end)
	}
	edges = slices.DeleteFunc(edges, func(edge time.Time) bool { return t.After(edge) || edge.Sub(t) > Horizon })
	slices.SortFunc(edges, time.Time.Compare)
	for i, edge := range edges {
		for at := edge; at.Sub(edge) < cycle && (i+1 == len(edges) || at.Before(edges[i+1])); at = at.Truncate(time.Minute).Add(time.Minute) {
			if open, _ := c.Open(at); open == wanted {
				return at
			}
		}
	}
	return time.Time{}
}

// Zone is the one that the calendar's times are in.
func (c Calendar) Zone() *time.Location { return c.zone }

// Format writes a time for people, in the calendar's zone.
func (c Calendar) Format(t time.Time) string {
	return strings.Replace(t.In(c.zone).Format("Mon 2006-01-02 15:04:05 MST"), ":00 ", " ", 1)
}
