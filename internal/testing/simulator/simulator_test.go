package simulator

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// play runs a story's main run to its end, after setUp. A broken invariant fails the test, with all that has been told.
func play(t require.TestingT, s story, how string, setUp func(*world)) *world {
	e, told := prelude(t, s)
	return playOn(t, newWorld(s, e, told), how, setUp)
}

func check(t require.TestingT, s story, how string, told *[]string, play func()) {
	if err := catch(told, play); err != nil {
		t.Errorf("%s\n\nthe story, played %s: %s", err, how, encode(s))
		t.FailNow()
	}
}

func prelude(t require.TestingT, s story) (e *estate, told []string) {
	e = newEstate(s)
	check(t, s, "up to its run", &told, func() {
		for _, job := range s.Before {
			e.do(s, job, &told)
		}
	})
	return e, told
}

func playOn(t require.TestingT, w *world, how string, setUp func(*world)) *world {
	check(t, w.story, how, &w.told, func() {
		setUp(w)
		w.run()
		w.checkEnd()
	})
	return w
}

// simulate plays a story as it is, with continues-as-new, and with a restart.
func simulate(t require.TestingT, s story) *world {
	e, told := prelude(t, s)
	plain := playOn(t, newWorld(s, e.clone(), told), "as it is", func(*world) {})
	continued := playOn(t, newWorld(s, e.clone(), told), "with continues-as-new", func(w *world) { w.continues = true })
	if !slices.Equal(plain.told, continued.told) {
		require.Equal(t, plain.told, continued.told, "continuing as new changes what is told: %s", encode(s))
	}
	require.Equal(t, string(encode(plain.top.state)), string(encode(continued.top.state)), "continuing as new changes the state")

	restarted := playOn(t, newWorld(s, e, told), "with a restart", func(w *world) { w.at(at(s.RestartAt), 0, w.restart) })
	if s.hasNoRace() {
		const differs = "%s\n\na restart changes the result: %s"
		require.Equal(t, plain.phase(), restarted.phase(), differs, strings.Join(restarted.told, "\n"), encode(s))
	}
	check(t, s, "past its run", &continued.told, func() {
		for _, job := range s.After {
			continued.do(s, job, &continued.told)
		}
	})
	return plain
}

func (w *world) phase() api.Phase { return w.follower.Status(nil).Phase }

// hasNoRace reports whether the result is the same however long the work takes. A restart takes time.
func (s story) hasNoRace() bool {
	troubles := 0
	for _, p := range s.places() {
		disturbed := p.Down.For > 0 || p.OvertakenAt > 0 || p.KilledAt > 0 || p.EditedAt > 0 || p.HandedOverAt > 0 && len(s.Before) > 0
		if disturbed || s.NoWait || slices.Contains(p.Fates, terminated) || p.Soak == protocol.VerdictUnknown {
			return false
		}
		for _, fate := range p.Fates {
			if fate != deploys && fate != isUnchanged {
				troubles++
			}
		}
		if p.Soak == protocol.VerdictFail || p.Barred {
			troubles++
		}
	}
	removes := s.Access != nil && s.Access.RemovedAt > 0
	return !removes && len(s.Orders) == 0 && troubles+min(len(s.Before), 1) <= 1 && s.DiesAt == 0 && s.Meanwhile == nil
}

// TestSimulator plays a sample of stories, or as many as -rapid.checks says. It prints the shortest that fails.
func TestSimulator(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { simulate(t, stories.Draw(t, "story")) })
}

func TestSimulatorWithJobsAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		saga := Sagas.Draw(t, "saga")
		_, err := saga.Play()
		require.NoError(t, err, "the saga: %s", encode(saga))
	})
}

// withAnyLuck plays a story many times, each with its own delays, continues-as-new and restart.
func withAnyLuck(t *testing.T, s story, times int, want func(*world)) {
	for i := range times {
		s.Luck, s.ContinueEvery, s.RestartAt = uint64(i), 1+i%7, 1+5*i
		want(simulate(t, s))
	}
}

func TestAFailedUndoingIsNotDone(t *testing.T) {
	for _, filler := range []int{0, 100} {
		s := story{Needs: [][]int{nil}, Filler: filler, Rollout: true, OnFailure: api.RolloutRollback}
		s.Waves = []wave{{Clusters: []place{{Fates: []fate{staysPut}, Soak: protocol.VerdictFail}}}}
		withAnyLuck(t, s, 5, func(w *world) {
			result := w.top.core.Result
			require.Equal(t, api.PhaseFailed, result.Phase)
			require.Contains(t, result.Summary, "the undoing has NOT finished on 1 of the clusters")
			require.Contains(t, result.Releases[0], "the rollback of shop/r0 was refused")
		})
	}
}

func TestARefusedRunFinishesARollbackThatAJobWithOtherInputHasBegun(t *testing.T) {
	killed := &Job{Versions: []int{2, 1}, Mishap: KilledInUndoing}
	saga := Saga{Waves: 2, Releases: 2, Soaks: true, OnFailure: api.RolloutRollback, Jobs: []Job{{On: 1, During: killed}, {}}}
	outcomes, err := saga.Play()
	require.NoError(t, err)
	require.NotContains(t, strings.Join(outcomes[1].Releases, "\n"), "version 2")
}

func TestAFailedSoakRejectsTheInputOnEveryWave(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true, OnFailure: api.RolloutRollback, Waves: []wave{
		{Clusters: []place{{Fates: []fate{deploys}, Soak: protocol.VerdictPass}}},
		{Clusters: []place{{Fates: []fate{deploys}, Soak: protocol.VerdictFail}}},
	}}
	withAnyLuck(t, s, 40, func(w *world) {
		require.Equal(t, api.PhaseRolledBack, w.phase())
		for _, c := range w.clusters {
			require.Contains(t, c.releases["shop/r0"].books.Rejections[0].Why, " has failed: ")
			require.True(t, c.releases["shop/r0"].undone)
		}
	})
}

func TestOrdersThatCrossKeepTheirOwnAnswers(t *testing.T) {
	s := story{Needs: [][]int{nil, nil}, Rollout: true, Waves: []wave{{Clusters: []place{{Fates: []fate{pauses, pauses}}}}}}
	s.Orders = []order{
		{At: 70, Name: api.SignalRemediate, Signal: api.Signal{Release: "shop/r0", Action: api.ActionRollback}},
		{At: 71, Name: api.SignalRemediate, Signal: api.Signal{Release: "shop/r1", Action: api.ActionExtend}},
	}
	withAnyLuck(t, s, 40, func(w *world) {
		answers := w.follower.Status(nil).Orders
		require.Equal(t, "the release answers <0>", protocol.AnswerOf(answers[0]))
		require.Equal(t, "refused: the release answers <1>", protocol.AnswerOf(answers[1]))
	})
}

func TestACancelDuringAnApprovalSaysOnlyThat(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true, SkipUnchanged: true}
	s.Waves = []wave{{Approver: "sleeps", Clusters: []place{{Fates: []fate{deploys}}}}}
	for moment := 1; moment < 8; moment++ {
		s.Orders = []order{{At: moment, Name: api.SignalCancel}}
		withAnyLuck(t, s, 5, func(w *world) {
			require.Equal(t, api.PhaseCancelled, w.phase())
			require.NotContains(t, strings.Join(w.told, "\n"), "nothing to do")
		})
	}
}

// TestMain makes the sample larger than the library's own.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.checks", "2000"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestAReleaseThatWasSkippedInMidRevisionIsUndoneToo(t *testing.T) {
	s := story{Needs: [][]int{nil, nil}, Rollout: true, OnFailure: api.RolloutRollback, Waves: []wave{
		{Clusters: []place{{Fates: []fate{isUnchanged, pauses}}}},
		{Clusters: []place{{Fates: []fate{deploys, fails}}}},
	}}
	s.Orders = []order{{At: 70, Name: api.SignalRemediate, Signal: api.Signal{Release: "shop/r1", Cluster: "c0", Action: api.ActionSkip}}}
	withAnyLuck(t, s, 5, func(w *world) { require.True(t, w.clusters["c0"].releases["shop/r1"].undone) })
}

func TestAnOrderHoldsForAnUndoingThatHasNotBegun(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true, OnFailure: api.RolloutRollback, Waves: []wave{
		{Clusters: []place{{Fates: []fate{deploys}}}},
		{Clusters: []place{{Fates: []fate{fails}}}},
	}}
	for want, o := range map[api.Phase]order{
		api.PhaseFailed:     {Name: api.SignalCancel, Signal: api.Signal{Cluster: "c0"}},
		api.PhaseRolledBack: {Name: api.SignalRemediate, Signal: api.Signal{Cluster: "c0", Release: "r0", Action: api.ActionSkip}},
	} {
		told := play(t, s, "as it is", func(*world) {}).told
		began := told[slices.IndexFunc(told, func(line string) bool { return strings.Contains(line, "undoing wave 2") })]
		o.At = int(timeOf(began).Sub(at(0))/tick) + 1
		ordered := s
		ordered.Orders = []order{o}
		for _, restartAt := range []int{o.At + 1, 1000} {
			w := play(t, ordered, "with a restart", func(w *world) { w.at(at(restartAt), 0, w.restart) })
			require.Equal(t, want, w.phase())
			require.False(t, w.clusters["c0"].releases["shop/r0"].undone)
			require.Equal(t, api.PhaseDeployed, w.follower.Status(nil).Releases[0].Phase)
		}
	}
}

func TestAReleaseThatWasSkippedAheadCannotBeCancelledToo(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true}
	s.Waves = []wave{{Approver: "approves", Ponders: 20, Clusters: []place{{Fates: []fate{deploys}}}}}
	s.Orders = []order{
		{At: 5, Name: api.SignalRemediate, Signal: api.Signal{Release: "r0", Action: api.ActionSkip}},
		{At: 6, Name: api.SignalCancel, Signal: api.Signal{Release: "r0"}},
	}
	w := play(t, s, "as it is", func(*world) {})
	require.Equal(t, "shop/r0 has already ended", w.follower.Status(nil).Orders[1].Answer)
}

func TestAnOrderThatHasWaitedForARestartMeetsItsSoakOrQuestion(t *testing.T) {
	soaking := wave{Clusters: []place{{Fates: []fate{deploys}, Soak: protocol.VerdictUnknown}}}
	asking := wave{Approver: "sleeps", Clusters: []place{{Fates: []fate{deploys}}}}
	for _, c := range []struct {
		wave  wave
		order order
		want  api.Phase
	}{
		{soaking, order{Name: api.SignalRemediate, Signal: api.Signal{Action: api.ActionRollback}}, api.PhaseRolledBack},
		{soaking, order{Name: api.SignalRemediate, Signal: api.Signal{Action: api.ActionSkip}}, api.PhaseDeployed},
		{asking, order{Name: api.SignalReject}, api.PhaseCancelled},
		{asking, order{Name: api.SignalApprove, Signal: api.Signal{Wave: 1}}, api.PhaseCancelled},
	} {
		s := story{Needs: [][]int{nil}, Rollout: true, Waves: []wave{c.wave}}
		w := play(t, s, "with a restart", func(w *world) {
			w.at(at(200), 0, func() {
				w.restart()
				w.order(c.order)
			})
		})
		require.Equal(t, c.want, w.phase())
		require.Equal(t, c.order.Name == api.SignalApprove, w.orders[0].answers[0].Refused, "what is asked anew is not approved unseen")
	}
}

func TestOrdersThatHaveWaitedForARestartKeepTheirTurn(t *testing.T) {
	one := wave{Clusters: []place{{Fates: []fate{deploys}}}}
	s := story{Needs: [][]int{nil}, Rollout: true, Waves: []wave{one, one}, OnFailure: api.RolloutRollback}
	s.Orders = []order{{At: 30, Name: api.SignalPause}}
	w := play(t, s, "with a restart", func(w *world) {
		w.at(at(200), 0, func() {
			w.restart()
			w.order(order{Name: api.SignalRemediate, Signal: api.Signal{Action: api.ActionRollback}})
			w.order(order{Name: api.SignalResume})
		})
	})
	require.Equal(t, api.PhaseRolledBack, w.phase())
	require.False(t, w.clusters["c1"].releases["shop/r0"].shipped)
}

func TestAReleaseThatHasPausedGetsNoSecondRevisionFromARestartInAPause(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true, Waves: []wave{{Clusters: []place{{Fates: []fate{pauses}}}}}, RestartAt: 102}
	s.Orders = []order{{At: 94, Name: api.SignalPause}, {At: 134, Name: api.SignalResume}}
	w := play(t, s, "with a restart", func(w *world) { w.at(at(s.RestartAt), 0, w.restart) })
	require.Equal(t, api.PhaseFailed, w.phase())
}

func TestACancelHoldsForAReleaseThatAFreezeTurnsAway(t *testing.T) {
	s := story{Needs: [][]int{nil, nil}, Waves: []wave{{Clusters: []place{{Fates: []fate{deploys, deploys}, Frozen: span{5, 50}}}}}}
	for moment := 5; moment < 25; moment++ {
		s.Orders = []order{{At: moment, Name: api.SignalCancel, Signal: api.Signal{Release: "shop/r0"}}}
		withAnyLuck(t, s, 3, func(w *world) { require.False(t, w.clusters["c0"].releases["shop/r0"].shipped) })
	}
}

func TestARetriedJobsUndoingKeepsItsOrdersAcrossARestart(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true, OnFailure: api.RolloutRollback, Waves: []wave{
		{Clusters: []place{{Fates: []fate{deploys}}}},
		{Clusters: []place{{Fates: []fate{deploys}, Soak: protocol.VerdictPass}}},
	}}
	s.Before = []Job{{Mishap: KilledInUndoing, On: 1}}
	for want, o := range map[api.Phase]order{
		api.PhaseRolledBack: {At: 18, Name: api.SignalResume},
		api.PhaseFailed:     {At: 18, Name: api.SignalCancel, Signal: api.Signal{Cluster: "c0"}},
		api.PhasePaused:     {At: 18, Name: api.SignalPause},
	} {
		s.Orders = []order{o}
		for restartAt := o.At + 1; restartAt < 80; restartAt++ {
			w := play(t, s, "with a restart", func(w *world) { w.at(at(restartAt), 0, w.restart) })
			require.Equal(t, want, w.phase())
			require.Equal(t, want == api.PhaseRolledBack, w.clusters["c0"].releases["shop/r0"].undone)
			require.True(t, w.clusters["c1"].releases["shop/r0"].undone || want == api.PhasePaused)
		}
	}
}

func TestAClusterThatWasCancelledAheadChangesNothingForARestartedUndoing(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true, Waves: []wave{
		{Clusters: []place{{Fates: []fate{deploys}}}},
		{Clusters: []place{{Fates: []fate{deploys}}, {Fates: []fate{fails}}}},
	}}
	cancel := order{At: 2, Name: api.SignalCancel, Signal: api.Signal{Cluster: "c1"}}
	rollBack := order{At: 130, Name: api.SignalRemediate, Signal: api.Signal{Action: api.ActionRollback}}
	for policy, orders := range map[api.RolloutFailure][]order{api.RolloutRollback: {cancel}, api.RolloutPause: {cancel, rollBack}} {
		s.OnFailure, s.Orders = policy, orders
		for restartAt := 3; restartAt < 200; restartAt++ {
			w := play(t, s, "with a restart", func(w *world) { w.at(at(restartAt), 1, w.restart) })
			if restartAt == rollBack.At {
				continue // Package control hands such an order over, and this world does not.
			}
			require.Equal(t, api.PhaseRolledBack, w.phase(), restartAt)
			require.Contains(t, w.top.core.Result.Summary, "the migration of shop/r0")
			require.True(t, w.clusters["c0"].releases["shop/r0"].undone)
			require.Equal(t, policy == api.RolloutPause, len(w.clusters["c0"].releases["shop/r0"].books.Rejections) > 0)
		}
	}
}

func TestAForgedRetryDoesNotRedeployWhatARunHasInherited(t *testing.T) {
	s := story{Needs: [][]int{nil}, Rollout: true, Before: []Job{{Mishap: KilledInSoak}}, Access: &access{}}
	s.Waves = []wave{{Clusters: []place{{Fates: []fate{deploys}, Soak: protocol.VerdictPass, Frozen: span{1, 200}}}}}
	for moment := 1; moment < 80; moment++ {
		s.Access.Forged = append(s.Access.Forged, forgery{At: moment, Goal: protocol.GoalDeploy, Redeploy: true, Informed: true})
	}
	withAnyLuck(t, s, 3, func(w *world) { require.Equal(t, api.PhaseUnchanged, w.follower.Status(nil).Releases[0].Phase) })
}

func TestASignedRunStopsOnlyForWantOfARight(t *testing.T) {
	approve := func(from sender) order { return order{At: 30, Name: api.SignalApprove, Sender: from} }
	mayNot := []order{approve(unsigned), approve(mayOnlyDeploy), approve(ofAnotherStack), approve(theStartersJob)}
	for name, c := range map[string]struct {
		orders    []order
		removedAt int
		want      api.Phase
	}{
		"two approvers":       {[]order{approve(""), approve("")}, 0, api.PhaseDeployed},
		"the starter is gone": {[]order{approve(""), approve("")}, 31, api.PhaseFailed},
		"one, twice":          {[]order{approve(sendsTwice)}, 0, api.PhaseCancelled},
		"one, and others":     {append(mayNot, approve("")), 0, api.PhaseCancelled},
	} {
		s := story{Needs: [][]int{nil}, Rollout: true, Orders: c.orders, Access: &access{Approvals: 2, RemovedAt: c.removedAt}}
		s.Waves = []wave{{Approver: "sleeps", Clusters: []place{{Fates: []fate{deploys}}}}}
		s.Access.Forged = []forgery{{At: 40, Goal: protocol.GoalDeploy, Informed: true}}
		w := play(t, s, name, func(*world) {})
		require.Equal(t, c.want, w.phase(), name)
		require.Equal(t, c.want == api.PhaseDeployed, w.clusters["c0"].releases["shop/r0"].shipped, name)
	}
}
