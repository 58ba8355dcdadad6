// Package faults_test proves that releases get through failed requests, outages
// and crashes without an extra revision or a repeated hook.
package faults_test

import (
	"flag"
	"testing"
	"time"

	"github.com/helmflow/helmflow/e2e/harness"
)

var seed = flag.Uint64("seed", 1, "seed of the sampled cases and the random faults")

// shortLease shortens the wait for a holder that has died on another machine.
const shortLease = "HELMFLOW_LEASE_DURATION=2s"

// longTimeout is for a command that works on many releases.
const longTimeout = 10 * time.Minute

func TestMain(m *testing.M) { harness.Main(m) }
