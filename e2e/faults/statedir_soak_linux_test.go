//go:build soak

package faults_test

import "testing"

func TestSoakAnyTableOfTheDatabaseMayBeDamaged(t *testing.T) {
	zeroPages(t, func(all []string) []string { return all })
}
