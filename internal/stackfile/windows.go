package stackfile

import (
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/hold"
)

type timeZone string

func (z timeZone) check(decoder) error {
	_, err := hold.Zone(string(z))
	return err
}

// windows checks an environment's. That they have all passed is a fault only for a command that only checks: any other may have an override.
func (l *loader) windows(spec field[windowsSpec], chosen bool) *api.Windows {
	zone, err := hold.Zone(string(spec.value.TimeZone.value))
	if !spec.usable() || err != nil {
		return nil
	}
	read := func(p field[periodSpec]) api.Period { return api.Period(p.value) }
	sound := true
	for _, p := range slices.Concat(spec.value.Allow, spec.value.Deny) {
		if err := hold.CheckPeriod(read(p), zone); err != nil {
			l.fault(p.at, "windows: %v", err)
			sound = false
		}
	}
	windows := &api.Windows{TimeZone: string(spec.value.TimeZone.value), Allow: convert(spec.value.Allow, read), Deny: convert(spec.value.Deny, read)}
	switch calendar, err := hold.Read(windows); {
	case !sound:
	case err != nil:
		l.fault(spec.at, "windows: %v", err)
	case len(windows.Allow)+len(windows.Deny) == 0:
		l.fault(spec.at, "windows: it has no period: add one under allow or deny, or remove it")
	case calendar.Next(time.Unix(0, 0)).IsZero():
		l.fault(spec.at, "windows: they never open, as deny covers all that is allowed: change one of the two")
	case chosen && l.Offline && !l.StandIns && calendar.Next(time.Now()).IsZero():
		l.fault(spec.at, "windows: they never open again, as all that is allowed has passed or is denied: add a period under allow")
	}
	return windows
}
