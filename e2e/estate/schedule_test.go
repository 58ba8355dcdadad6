package estate_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/client"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAScheduleCorrectsAgainstTheNewestRevision(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu")
	s.Env = s.With("HELMFLOW_CLUSTER=eu")
	s.Stack(`releases: [{name: web, chart: ./app, drift: {mode: correct}}, {name: watched, chart: ./app, drift: {mode: warn}}]`)
	s.Must("deploy")
	s.Run("drift", "--pause").Exits(2).Says("there is no schedule")
	id := "drift/eu/" + s.Namespace
	s.Must("drift", "--every", "2s").Says(id + ": every 2s")
	c := s.client()
	describe := func() *client.ScheduleDescription {
		described, err := c.ScheduleClient().GetHandle(t.Context(), id).Describe(t.Context())
		s.Check(err)
		return described
	}
	edit := func(name string) { s.Kubectl("patch", "configmap", name, "-p", `{"data":{"message":"edited"}}`) }

	deploy := s.Start("deploy", "-l", "name=web", "--set", "web:message=newer,migration.enabled=true,migration.events=post-upgrade,migration.outcome=hold")
	s.AwaitRunning("hook=web-migrate")
	edit("web")
	edit("watched")
	// Checks do not overlap, so the start of a second one means that a whole one has run.
	checks := describe().Info.NumActions
	s.Eventually("a check has run", func() bool { return describe().Info.NumActions >= checks+2 })
	if got := s.Message("web"); got != "edited" {
		t.Fatalf("the schedule wrote %q to a release that is being deployed", got)
	}
	s.Finish("hook=web-migrate", true)
	deploy.Wait().Exits(0)
	s.Eventually("the edit is corrected to the newest revision", func() bool { return s.Message("web") == "newer" })
	s.WantHistory("web", upgraded)
	s.WantDid("create", "jobs", 1)

	for _, metric := range []string{`helmflow_drifted_objects\{.*watched".*\} 1\n`, `helmflow_drifted_objects\{.*web".*\} 0\n`, `helmflow_drift_corrections_total\{.*web".*\} 1\n`} {
		pattern := regexp.MustCompile(metric)
		s.Eventually("the metrics have "+metric, func() bool { return pattern.MatchString(s.workers["eu"].Metrics()) })
	}
	for reason, text := range map[string]string{"DriftCorrected": "ConfigMap/web differs at /data/message (by kubectl-patch)", "DriftDetected": "ConfigMap/watched"} {
		s.Eventually("there is an Event "+reason, func() bool {
			events, err := s.Kube.CoreV1().Events(s.Namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason})
			return err == nil && len(events.Items) > 0 && strings.Contains(events.Items[0].Message, text)
		})
	}
	s.Run("drift", "--exit-code").Exits(5).Says("watched: drifted", "message: edited")

	s.Must("drift", "--pause")
	s.Eventually("the schedule is paused", func() bool { return describe().Schedule.State.Paused })
	s.Must("drift", "--every", "1h")
	s.Eventually("the schedule runs again", func() bool { return !describe().Schedule.State.Paused })
	s.Must("drift", "--remove")
	s.Run("drift", "--remove").Exits(2).Says("there is no schedule")
}

func TestNoScheduleOutlivesItsStackOrItsCluster(t *testing.T) {
	t.Parallel()
	s := newEstate(t)
	s.share("eu", "us")
	s.Env = s.With("HELMFLOW_ENVIRONMENT=production")
	stack := func(clusters string) {
		s.Stack("releases: [{name: web, chart: ./app}]\nenvironments: {production: {" + clusters + "}}")
	}
	exists := func(cluster string) bool {
		_, err := s.client().ScheduleClient().GetHandle(t.Context(), "drift/"+cluster+"/"+s.Namespace+"/production").Describe(t.Context())
		return err == nil
	}
	for _, removal := range [][]string{{"drift", "--remove"}, {"destroy", "--yes"}} {
		stack(twoWaves)
		s.Must("deploy")
		s.Must("drift", "--every", "1h")
		require.True(t, exists("eu") && exists("us"))
		stack(oneWave)
		s.Eventually("Temporal lists both", func() bool {
			all, err := s.client().ScheduleClient().List(t.Context(), client.ScheduleListOptions{})
			s.Check(err)
			listed := 0
			for ; all.HasNext(); listed++ {
				_, err = all.Next()
				s.Check(err)
			}
			return listed == 2
		})
		s.Must(removal...)
		s.Eventually("both are gone", func() bool { return !exists("eu") && !exists("us") })
	}
}
