package check

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/draft"
	"github.com/helmflow/helmflow/internal/release/view"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

func told(s Sample) string { return string(s.Verdict) + ": " + s.Text }

// The answers have the forms of Prometheus's docs/querying/api.md.
func TestWhatPrometheusAnswersComeTo(t *testing.T) {
	vector := func(series string) string {
		return `{"status":"success","data":{"resultType":"vector","result":[` + series + `]}}`
	}
	const low, high, nan = `{"metric":{},"value":[1.5,"0.002"]}`, `{"metric":{},"value":[1.5,"0.31"]}`, `{"metric":{},"value":[1.5,"NaN"]}`
	for body, want := range map[string]string{
		vector(low):                               "pass: result 0.002",
		vector(high):                              "fail: result 0.31",
		vector(low + "," + high):                  "fail: result 0.31 in one of 2 series",
		vector(nan + "," + high):                  "fail: result 0.31 in one of 2 series",
		vector(low + "," + nan):                   "unknown: result NaN in one of 2 series",
		vector(nan + "," + low):                   "unknown: result NaN in one of 2 series",
		vector(""):                                "unknown: no data",
		vector(`{"value":[1,"+Inf"]}`):            "fail: result +Inf",
		vector(`{"histogram":[1,{"count":"0"}]}`): "unknown: result NaN",
		`{"status":"success","data":{"resultType":"scalar","result":[1,"0"]}}`: "pass: result 0",
		`{"status":"success","data":{"resultType":"matrix","result":[]}}`:      "unknown: the query gives neither a number nor an instant vector",
		`{"status":"error","errorType":"bad_data","error":"near hunter2"}`:     "unknown: Prometheus refuses the query with status 200",
		`<html>Sign in</html>`: "unknown: status 200, and no answer of Prometheus",
	} {
		require.Equal(t, want, told(judgeAnswer("result < 0.01", 200, []byte(body))), body)
	}
}

// Thanos and Mimir pass a store's error on as a warning, VictoriaMetrics has a field, and Prometheus 2 has hints among its warnings.
func TestAnAnswerWithAPartOfItsDataIsUnknown(t *testing.T) {
	for field, want := range map[string]protocol.Verdict{
		`"warnings":["receive series from store: rpc error: code = Unavailable"]`: protocol.VerdictUnknown,
		`"isPartial":true`:  protocol.VerdictUnknown,
		`"isPartial":false`: protocol.VerdictPass,
		`"warnings":["PromQL info: metric might not be a counter"]`: protocol.VerdictPass,
		`"infos":["PromQL info: metric might not be a counter"]`:    protocol.VerdictPass,
	} {
		body := `{"status":"success",` + field + `,"data":{"resultType":"scalar","result":[1,"0"]}}`
		require.Equal(t, want, judgeAnswer("result < 1", 200, []byte(body)).Verdict, field)
	}
}

func TestAnAnswerWithAStatusOutside2xxIsUnknownWhateverItsBodySays(t *testing.T) {
	const body = `{"status":"success","data":{"resultType":"scalar","result":[1,"0"]}}`
	for _, status := range []int{302, 404, 503} {
		for _, pass := range []string{"result < 1", "result > 1"} {
			require.Equal(t, protocol.VerdictUnknown, judgeAnswer(pass, status, []byte(body)).Verdict, status)
		}
	}
}

func TestAJobWhoseTimeIsUpHasFailedIfItsPodsKeepFailing(t *testing.T) {
	sampler := Sampler{draft.Source{View: &view.View{}}}
	sampler.Spec.Timeout = api.Duration(time.Minute)
	for name, c := range map[string]struct {
		age            time.Duration
		failed, active int64
		fails          bool
	}{
		"it may yet succeed":        {time.Second, 3, 0, false},
		"it backs off":              {time.Hour, 1, 0, true},
		"it is at another try":      {time.Hour, 4, 1, true},
		"it is slow":                {time.Hour, 0, 1, false},
		"it has lost one pod since": {time.Hour, 1, 1, false},
	} {
		job, now := kube.Stub("batch/v1", "Job", "shop", "journey"), time.Now()
		job.SetCreationTimestamp(metav1.NewTime(now.Add(-c.age)))
		job.Object["status"] = map[string]any{"failed": c.failed, "active": c.active}
		state, _ := sampler.stateOf(job, now)
		require.Equal(t, c.fails, state.Failed, name)
	}
}

func TestWhatResponsesComeTo(t *testing.T) {
	for _, c := range []struct {
		pass       string
		status     int
		body, want string
	}{
		{"", 204, "", "pass: status 204"},
		{"", 302, "", "fail: status 302"},
		{"", 401, "", "unknown: status 401, so it could not ask"},
		{"status == 200", 429, "", "unknown: status 429, so it could not ask"},
		{"json.orders > 14030", 403, "", "unknown: status 403, so it could not ask"},
		{"status == 401", 401, "", "pass: status 401"},
		{"status == 200 && json.ok", 503, "<html>", "fail: status 503"},
		{"json.ok", 503, "<html>", "fail: status 503"},
		{"json.ok", 500, `{"error": "no database"}`, "fail: status 500"},
		{"json.errors < 1", 200, `{"errors": 0}`, "pass: status 200"},
		{"json.errors < 1", 200, `{"errors": 2}`, "fail: status 200, but pass is false"},
		{"json.errors < 1", 200, `{"hunter2": 2}`, "unknown: status 200, and pass does not fit the body"},
		{"json.errors < 1", 200, `<html>`, "unknown: status 200, and pass does not fit the body"},
		{"body.contains('up')", 200, "\xff up", "pass: status 200"},
	} {
		require.Equal(t, c.want, told(judgeResponse(c.pass, c.status, []byte(c.body))), c)
	}
}
