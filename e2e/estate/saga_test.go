package estate_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	workflowpb "go.temporal.io/api/workflow/v1"
	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/run/outcome"
	"github.com/helmflow/helmflow/internal/testing/simulator"
	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

var firstSaga = flag.Int("saga", 1, "seed of the first of the simulator's stories that is played")

func TestRealClustersEndAStoryAsTheSimulatorDoes(t *testing.T) {
	t.Parallel()
	playSagas(t, 1)
}

func playSagas(t *testing.T, n int) {
	for seed := *firstSaga; seed < *firstSaga+n; seed++ {
		saga := simulator.Sagas.Example(seed)
		want, err := saga.Play()
		require.NoError(t, err)
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			inBothModes(t, strings.Join(clusterNames[:saga.Waves], " "), func(t *testing.T, s *estate) {
				told, _ := json.Marshal(saga)
				t.Logf("-saga %d is %s", seed, told)
				p := newPlayer(s, saga)
				p.play(s.Env, simulator.Job{Versions: []int{1, 1, 1}}, simulator.Outcome{Phase: api.PhaseDeployed})
				for i, job := range saga.Jobs {
					require.Equal(t, want[i], p.play(s.Env, job, want[i]), "after the job %d", i+1)
				}
			})
		})
	}
}

// sagaChart has a claim in its odd versions, and a hook that a cluster can refuse once all else is applied.
const sagaChart = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}"}, data: {message: "{{ .Values.version }}"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{ .Release.Name }}-hook", annotations: {helm.sh/hook: "post-install,post-upgrade"}}}
---
` + claimOfApp

// player plays a saga's jobs against an estate.
type player struct {
	*estate
	simulator.Saga
	// claims has all that each release has had, by cluster and release.
	claims map[[2]int][]types.UID
	jobs   int

	mu sync.Mutex
	// meddle is what the job at work does to the clusters' requests.
	meddle func(cluster int, r faultproxy.Request) faultproxy.Fault
}

func newPlayer(s *estate, saga simulator.Saga) *player {
	p := &player{estate: s, Saga: saga, claims: map[[2]int][]types.UID{}}
	s.Chart("saga", sagaChart)
	p.meddleWith(func(int, faultproxy.Request) faultproxy.Fault { return faultproxy.Pass() })
	for i, name := range clusterNames {
		s.on[name].Proxy.Intercept(func(r faultproxy.Request) faultproxy.Fault {
			p.mu.Lock()
			meddle := p.meddle
			p.mu.Unlock()
			return meddle(i, r)
		})
	}
	return p
}

func (p *player) meddleWith(meddle func(int, faultproxy.Request) faultproxy.Fault) (restore func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was := p.meddle
	p.meddle = meddle
	return func() { p.meddleWith(was) }
}

func releaseName(position int) string { return fmt.Sprint("r", position) }

// play does a job. Of the simulator's outcome it heeds only whether the job, its kill and the one in its middle come about.
func (p *player) play(user *harness.Env, job simulator.Job, cue simulator.Outcome) (got simulator.Outcome) {
	on, name := p.on[clusterNames[job.On]], releaseName(job.Of)
	switch got.Skipped = cue.Skipped; {
	case cue.Skipped:
	case job.Helm == simulator.HelmUpgrade:
		version := job.Version(job.Of)
		on.Helm("upgrade", name, p.Dir+"/saga", "-n", p.Namespace, "--set", fmt.Sprintf("version=%d,claim=%t", version, simulator.HasClaim(version)))
	case job.Helm != "":
		on.Helm(string(job.Helm), name, "-n", p.Namespace)
	default:
		got = p.deploy(user.NewMachine().With("HELMFLOW_LEASE_DURATION=2s"), job, cue)
	}
	for c := range p.Waves {
		for r := range p.Releases {
			got.Releases = append(got.Releases, p.describe(c, r))
		}
	}
	return got
}

func (p *player) deploy(user *harness.Env, job simulator.Job, cue simulator.Outcome) (got simulator.Outcome) {
	scene := &scene{player: p, Job: job, kills: cue.Phase == "", soaks: make(chan struct{}), dies: make(chan struct{})}
	scene.goesOn, scene.dead = make(chan struct{}), make(chan struct{})
	if cue.During == nil && (!scene.kills || job.Mishap != simulator.KilledInSoak) {
		close(scene.goesOn)
	}
	checks := httptest.NewServer(scene)
	defer checks.Close()
	defer p.meddleWith(scene.meddle)()
	defer close(scene.dead)

	command := user.Start(p.command(job, checks.URL)...)
	p.Eventually("the job has ended", func() bool {
		switch {
		case closed(scene.soaks) && cue.During != nil && got.During == nil:
			got.During = new(p.play(p.local, *job.During, *cue.During))
			close(scene.goesOn)
		case closed(scene.dies), closed(scene.soaks) && scene.kills && job.Mishap == simulator.KilledInSoak:
			p.kill(user, command)
		}
		return command.Ended()
	})
	result := command.Wait()
	p.T.Log(result.Code, command.Output()[:len(result.Stderr)])
	switch {
	case result.Code < 0:
		return got
	case result.Status().ID == "":
		got.Phase = api.PhaseFailed // It has not started a run.
		result.Exits(1).Says("rejected")
		return got
	}
	got.Phase = result.Status().Phase
	if job.Mishap == simulator.LoginRefused && got.Phase == api.PhaseInterrupted {
		got.Phase = api.PhaseFailed // A worker has been let in before, and so takes it for an outage.
	}
	if job.TakenBack {
		p.meddleWith(func(int, faultproxy.Request) faultproxy.Fault { return faultproxy.Pass() })
		p.T.Log(user.Run("rollback", "--run", result.Status().ID))
	}
	return got
}

// command writes a job's stack to a file of its own, and returns the arguments that deploy it.
func (p *player) command(job simulator.Job, checks string) []string {
	soak := func(check string) string { return "soak: {for: 1s, unknowns: 999, checks: [" + check + "]}" }
	var releases, waves, rollout []string
	for i := range p.Releases {
		version := job.Version(i)
		fields := fmt.Sprintf("name: %s, set: [version=%d, claim=%t]", releaseName(i), version, simulator.HasClaim(version))
		switch {
		case version == simulator.Absent:
			fields = "name: " + releaseName(i) + ", state: absent"
		case i > 0:
			fields += ", needs: [" + releaseName(i-1) + "]"
		case p.OwnSoak:
			fields += ", onUpgradeFailure: rollback, " + soak("own")
		}
		releases = append(releases, "{"+fields+"}")
	}
	for i, name := range clusterNames[:p.Waves] {
		waves = append(waves, fmt.Sprintf("{name: %s, wave: %d}", name, i+1))
	}
	if p.Soaks {
		rollout = append(rollout, soak("wave"))
	}
	if p.OnFailure != "" {
		rollout = append(rollout, "onFailure: "+string(p.OnFailure))
	}
	p.jobs++
	file := fmt.Sprint("job", p.jobs, ".yaml")
	p.Write(file, fmt.Sprintf(`apiVersion: helmflow/v1
name: %s
vars: {}
checks:
  own: {http: {url: "%[2]s/own/$(helmflow.cluster)"}, every: 1s}
  wave: {http: {url: "%[2]s/wave/$(helmflow.cluster)"}, every: 1s}
defaults: {chart: ./saga, transientTimeout: 5s}
releases: [%s]
environments: {production: {rollout: {%s}, clusters: [%s]}}
`, p.Namespace, checks, strings.Join(releases, ", "), strings.Join(rollout, ", "), strings.Join(waves, ", ")))
	args := []string{"deploy", "-f", file, "-e", "production", "-o", "json", "--concurrency", "1", fmt.Sprint("--redeploy=", job.Redeploy)}
	if job.Only > 0 {
		args = append(args, "-l", "name="+releaseName(job.Only-1))
	}
	if job.Cluster > 0 {
		args = append(args, "--cluster", clusterNames[job.Cluster-1])
	}
	return args
}

// kill ends a command, and its run if that would outlive it.
func (p *player) kill(user *harness.Env, command *harness.Process) {
	command.Kill()
	if !slices.ContainsFunc(user.Vars, func(v string) bool { return strings.HasPrefix(v, "TEMPORAL_ADDRESS=") }) {
		return
	}
	c := p.client()
	p.Check(c.TerminateWorkflow(p.T.Context(), command.RunID(), "", "the story says so"))
	p.Eventually("its children have ended too", func() bool {
		open, err := outcome.List(p.T.Context(), c, "", 0, func(info *workflowpb.WorkflowExecutionInfo) bool { return outcome.Open(info) })
		return err == nil && len(open) == 0
	})
}

func (p *player) describe(cluster, position int) string {
	on, name, version := p.on[clusterNames[cluster]], releaseName(position), simulator.Absent
	live, err := on.Kube.CoreV1().ConfigMaps(p.Namespace).Get(p.T.Context(), name, metav1.GetOptions{})
	if err == nil {
		version, err = strconv.Atoi(live.Data["message"])
	}
	require.True(p.T, err == nil || fault.Absent(err), err)
	key, claim := [2]int{cluster, position}, p.claimOn(clusterNames[cluster], name)
	if claim != "" && !slices.Contains(p.claims[key], claim) {
		p.claims[key] = append(p.claims[key], claim)
	}
	history := strings.TrimRight(" "+on.History(name), " ")
	return simulator.Describe(cluster, position, version, slices.Index(p.claims[key], claim)+1, history)
}

// scene is one deploy's mishap: it answers the checks, and meddles with the requests.
type scene struct {
	*player
	simulator.Job
	kills bool
	// soaks is closed when the job's cluster does, which it keeps doing until goesOn is. dies asks for the kill.
	soaks, goesOn, dies, dead chan struct{}
	soaking, dying            sync.Once
}

func closed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (s *scene) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var fails bool
	switch cluster := clusterNames[s.On]; r.URL.Path {
	case "/own/" + cluster:
		fails = s.Mishap == simulator.OwnSoakFails || s.Mishap == simulator.KilledInRemedy
	case "/wave/" + cluster:
		s.soaking.Do(func() { close(s.soaks) })
		if !closed(s.goesOn) {
			w.WriteHeader(silent)
			return
		}
		fails = s.Mishap == simulator.SoakFails || s.Mishap == simulator.KilledInUndoing
	}
	if fails {
		w.WriteHeader(broken)
	}
}

func (s *scene) meddle(cluster int, r faultproxy.Request) faultproxy.Fault {
	switch here := cluster == s.On; {
	case here && s.Mishap == simulator.LoginRefused && !strings.HasPrefix(r.Name, "helmflow-"):
		return faultproxy.Gateway(http.StatusUnauthorized, "application/json", `{"message": "Unauthorized"}`)
	case here && s.Mishap == simulator.ApplyFails && r.Verb == "create" && r.Name == releaseName(s.Of)+"-hook":
		return faultproxy.Reject(metav1.Status{Code: http.StatusBadRequest, Message: `admission webhook "a.example.com" denied the request: no`})
	case s.kills && s.Mishap != simulator.KilledInSoak && r.IsWrite() && r.Resource != "leases" && s.rollsBack(cluster, r.Name):
		s.dying.Do(func() { close(s.dies) })
		<-s.dead
		return faultproxy.ConnectionReset()
	}
	return faultproxy.Pass()
}

// rollsBack reports whether the release that an object or a record belongs to has a pending rollback.
func (s *scene) rollsBack(cluster int, object string) bool {
	name := strings.TrimPrefix(object, "sh.helm.release.v1.")
	pending := metav1.ListOptions{LabelSelector: fmt.Sprintf("name=%.2s,status=%s", name, release.StatusPendingRollback)}
	records, err := s.on[clusterNames[cluster]].Kube.CoreV1().Secrets(s.Namespace).List(s.T.Context(), pending)
	return err == nil && len(records.Items) > 0
}
