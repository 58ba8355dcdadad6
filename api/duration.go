package api

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"time"
)

// Duration is a time.Duration that reads and writes as "90s" in JSON. A bare
// number means seconds.
type Duration time.Duration

// ParseDuration reads a Go duration or a number of seconds. Negative durations
// are refused.
func ParseDuration(text string) (Duration, error) {
	d, err := time.ParseDuration(text)
	if seconds, numErr := strconv.ParseFloat(text, 64); numErr == nil && seconds < math.MaxInt64/float64(time.Second) && seconds >= 0 {
		d, err = time.Duration(seconds*float64(time.Second)), nil
	}
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a duration: write 90s, 20m, 1h30m or a number of seconds", text)
	}
	return Duration(d), nil
}

func (d Duration) String() string { return time.Duration(d).String() }

// MarshalJSON implements json.Marshaler.
func (d Duration) MarshalJSON() ([]byte, error) { return json.Marshal(d.String()) }

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) (err error) {
	text := string(data)
	if text == "null" {
		return nil
	}
	if unquoted, quoteErr := strconv.Unquote(text); quoteErr == nil {
		text = unquoted
	}
	*d, err = ParseDuration(text)
	return err
}
