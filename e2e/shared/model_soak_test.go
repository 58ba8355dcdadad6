//go:build soak

package shared

import "testing"

func TestSoakRunsThatMeetEndAsTheNewestHasAsked(t *testing.T) { meetings(t, 50) }
