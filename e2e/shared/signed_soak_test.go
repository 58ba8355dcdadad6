//go:build soak

package shared

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/e2e/harness"
)

var (
	signedRounds  = flag.Int("signed-rounds", 5, "how many signed and unsigned deploys to compare")
	temporalCalls = regexp.MustCompile(`(?m)^temporal_(?:long_)?request(?:_total)?\{.*\} (\S+)$`)
)

// callsOf returns how many a worker has made to Temporal.
func callsOf(t *testing.T, w *harness.Worker) (sum float64) {
	time.Sleep(1500 * time.Millisecond) // Its metrics lag.
	for _, found := range temporalCalls.FindAllStringSubmatch(w.Metrics(), -1) {
		count, err := strconv.ParseFloat(found[1], 64)
		require.NoError(t, err)
		sum += count
	}
	return sum
}

// It only reports, as its times depend on the machine. The target is 5% more time at most.
func TestSoakWhatSigningAddsToADeploy(t *testing.T) {
	plain, signed := newTeam(t), newGuarded(t, temporal, "", "ada, may: [deploy]")
	signed.job = signed.as("ada")
	teams, workers := []*team{plain, signed.team}, []*harness.Worker{plain.worker(), signed.worker}
	for _, e := range teams {
		e.Proxy.SetLatency(20 * time.Millisecond)
		e.Chart("plain", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\ndata: {v: {{ .Values.v | quote }} }")
	}
	const seconds, requests, calls = "seconds", "requests to the cluster", "calls of the worker to Temporal"
	costs := []map[string][]float64{{}, {}}
	for round := range 1 + *signedRounds {
		for _, i := range []int{round % 2, 1 - round%2} {
			e, stack := teams[i], fmt.Sprintf("defaults: {chart: ./plain, set: [v=%d]}\nreleases:\n", round)
			for release := range 50 {
				stack += fmt.Sprintf("  - {name: r%d}\n", release)
			}
			e.Stack(stack)
			called, requested, began := callsOf(t, workers[i]), len(e.Proxy.Requests()), time.Now()
			e.job.Must("deploy")
			if round == 0 {
				continue // It installs, and warms the worker up.
			}
			costs[i][seconds] = append(costs[i][seconds], time.Since(began).Seconds())
			costs[i][calls] = append(costs[i][calls], callsOf(t, workers[i])-called)
			costs[i][requests] = append(costs[i][requests], float64(len(e.Proxy.Requests())-requested))
		}
	}
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	for _, what := range []string{seconds, requests, calls} {
		without, with := costs[0][what], costs[1][what]
		t.Logf("%s: the medians' ratio is %.3f; signed %.5g, unsigned %.5g", what, median(with)/median(without), with, without)
	}
}
