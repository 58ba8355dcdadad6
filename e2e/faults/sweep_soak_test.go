//go:build soak

package faults_test

import (
	"flag"
	"regexp"
	"slices"
	"testing"
)

var only = flag.String("requests", "", `sweep only the requests that match, such as "^create jobs/pre #1"`)

func TestSoakAFaultAtAnyRequestLeavesNoTrace(t *testing.T) {
	pattern, err := regexp.Compile(*only)
	if err != nil {
		t.Fatal(err)
	}
	sweep(t, func(_ operation, _ mishap, all []request) []request {
		return slices.DeleteFunc(all, func(r request) bool { return !pattern.MatchString(r.String()) })
	})
}
