package estate_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestADroppedClaimOutlastsAFailedSoakAndGoesOnceEveryWaveHasPassed(t *testing.T) {
	t.Parallel()
	inBothModes(t, "eu us", func(t *testing.T, e *estate) {
		s := shopOf(e)
		s.asks(undoes+", "+twoWaves, "name: db, set: [claim=true]")
		s.deploy().Exits(0)
		eu, us := s.claimOn("eu", "db"), s.claimOn("us", "db")
		require.NotEmpty(t, eu)

		s.asks(undoes+", "+twoWaves, "name: db, set: [message=bad]")
		s.answer("us", broken)
		s.wantClusters(s.deploy().Exits(1), "eu:rolled-back us:rolled-back")
		require.Equal(t, eu+us, s.claimOn("eu", "db")+s.claimOn("us", "db"))

		s.asks(undoes+", "+twoWaves, "name: db, set: [message=good]")
		deploy := s.deployUpTo("us")
		require.Equal(t, eu+us, s.claimOn("eu", "db")+s.claimOn("us", "db"))
		s.answer("us", healthy)
		deploy.Wait().Exits(0)
		require.Empty(t, s.claimOn("eu", "db")+s.claimOn("us", "db"))
	})
}

func TestADroppedClaimOutlastsAReleasesOwnSoakAndItsTests(t *testing.T) {
	s := newShop(t)
	const guarded = "name: db, test: true, onUpgradeFailure: rollback, " + soaked
	s.asks(oneWave, guarded+", set: [claim=true]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")
	s.answer("eu", broken)
	for _, values := range []string{"test.enabled=true, test.outcome=fail", "message=bad"} {
		s.asks(oneWave, guarded+", set: ["+values+"]")
		s.deploy().Exits(1).Phases("db:rolled-back")
		require.Equal(t, claim, s.claimOn("eu", "db"))
	}
}

func TestAPrunedDatabaseComesBackWithItsData(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db, set: [claim=true]", "name: api, needs: [db]")
	s.deploy().Exits(0)
	claim := s.claimOn("eu", "db")

	s.asks(undoes+", "+oneWave, "name: api, set: [message=bad]")
	deploy := s.deployUpTo("eu", "--prune")
	require.Empty(t, s.Kubectl("get", "deployment", "db", "--ignore-not-found"), "the soak must see that its workloads are gone")
	s.answer("eu", broken)
	s.wantClusters(deploy.Wait().Exits(1), "eu:rolled-back")
	require.Equal(t, claim, s.claimOn("eu", "db"))
	s.wantMessages("db", "hello")
	s.wantMessages("api", "hello")

	s.answer("eu", healthy)
	s.asks(undoes+", "+oneWave, "name: api, set: [message=good]")
	s.deploy("--prune").Exits(0).Phases("api:deployed db:uninstalled")
	require.Empty(t, s.claimOn("eu", "db"))
	s.WantHistory("db", "")
}

func TestAnUndoingLeavesAClaimThatWasAdopted(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+oneWave, "name: db")
	s.deploy().Exits(0)
	s.Write("claim.yaml", `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: db-data},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	s.Kubectl("create", "-f", "claim.yaml")
	claim := s.claimOn("eu", "db")

	s.asks(undoes+", "+oneWave, "name: db, takeOwnership: true, set: [claim=true]")
	s.answer("eu", broken)
	s.wantClusters(s.deploy().Exits(1), "eu:rolled-back")
	require.Equal(t, claim, s.claimOn("eu", "db"))

	s.asks(undoes+", "+oneWave, "name: db, set: [message=next]")
	s.answer("eu", healthy)
	s.deploy().Exits(0)
	require.Equal(t, claim, s.claimOn("eu", "db"), "no run that has succeeded has ever had it")
}

func TestTheNextRunDeletesWhatAKilledOneHasLeft(t *testing.T) {
	s := newShop(t)
	s.asks(undoes+", "+twoWaves, "name: db, set: [claim=true]")
	s.deploy().Exits(0)
	s.asks(undoes+", "+twoWaves, "name: db")
	s.deployUpTo("us").Kill()
	require.NotEmpty(t, s.claimOn("eu", "db"))
	s.Must("plan").Says("PersistentVolumeClaim")
	s.answer("us", healthy)
	s.deploy().Exits(0)
	require.Empty(t, s.claimOn("eu", "db")+s.claimOn("us", "db"))
	s.wantHistories("db", upgraded, upgraded, "")
}
