package shared

import "testing"

func TestWorkPassesFromAWorkerThatIsCutOffToOneThatIsNot(t *testing.T) {
	t.Parallel()
	e := newTeam(t)
	e.worker()
	own, err := e.Cluster.NewProxy(e.User)
	e.Check(err)
	cutOff := *e.Env
	cutOff.Proxy = own
	cutOff.StartWorker(e.server, e.Namespace)
	e.Check(own.Close())
	e.dag()
	for range 3 {
		e.job.Must("plan").NeverSays("connection refused")
		e.job.Must("deploy", "-l", "name=db", "--redeploy")
	}
	e.WantHistory("db", "1:superseded 2:superseded 3:deployed")
}
