//go:build soak

package faults_test

import "testing"

func TestSoakAFaultAtAnyRequestLeavesNoTrace(t *testing.T) {
	sweep(t, func(_ operation, _ mishap, all []request) []request { return all })
}
