package pods

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/redact"
)

func TestOnlyTheClusterExcusesAPod(t *testing.T) {
	now := time.Now()
	pod := func(age time.Duration, containers int, name corev1.PodConditionType, status corev1.ConditionStatus) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-age))},
			Status:     corev1.PodStatus{ContainerStatuses: make([]corev1.ContainerStatus, containers), Conditions: []corev1.PodCondition{{Type: name, Status: status}}},
		}
	}
	lost := pod(time.Hour, 1, corev1.ContainersReady, corev1.ConditionTrue)
	gated := lost.DeepCopy()
	gated.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.com/healthy"}}
	require.True(t, Blameless(pod(0, 0, corev1.PodScheduled, corev1.ConditionFalse), now), "unschedulable")
	require.True(t, Blameless(pod(time.Minute, 0, corev1.PodScheduled, corev1.ConditionTrue), now), "its node never took it")
	require.True(t, Blameless(lost, now), "its node was lost")
	require.False(t, Blameless(pod(time.Second, 0, corev1.PodScheduled, corev1.ConditionTrue), now), "just scheduled")
	require.False(t, Blameless(pod(time.Hour, 1, corev1.ContainersReady, corev1.ConditionFalse), now), "fails its probe")
	require.False(t, Blameless(gated, now), "fails its gate")
}

var started = time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)

// read is what a kubelet has served that long after a container's start. Each line begins with its age in seconds.
func read(after time.Duration, lines ...string) Log {
	stream := &tail{asked: started.Add(after), whole: true}
	for _, line := range lines {
		age, text, _ := strings.Cut(line, " ")
		if since, err := time.ParseDuration(age + "s"); err == nil {
			line = started.Add(since).Format(time.RFC3339Nano) + " " + text
		}
		_, _ = stream.Write([]byte(line + "\n"))
	}
	return stream.parse(Run{Started: started})
}

func TestALogSaysWhetherItIsWhole(t *testing.T) {
	for name, c := range map[string]struct {
		log   Log
		lines int
		cut   bool
	}{
		"read at its end":               {read(time.Minute, "0 a", "50 b"), 2, false},
		"the kubelet's own error":       {read(time.Minute, "unable to retrieve container logs for containerd://1"), 0, false},
		"it begins late":                {read(time.Minute, "50 b"), 1, true},
		"it was quiet, as followed":     {merged(read(0, "50 b"), read(time.Minute, "50 b")), 1, false},
		"it was rotated, as followed":   {merged(read(0, "0 a", "5 b"), read(6*time.Second, "5 b")), 2, true},
		"its pod is gone":               {merged(read(0, "0 a", "5 b"), Log{}), 2, false},
		"its pieces have reached a cap": {read(0, "0 end of a line", "1 "+strings.Repeat("x", maxLines*piece), "2 last"), 2, true},
	} {
		require.Len(t, c.log.Lines, c.lines, name)
		require.Equal(t, c.cut, c.log.Cut, name)
	}
}

func TestAContainerMayKnowWhatItsPodsInitContainersHaveRead(t *testing.T) {
	early, late := time.Unix(100, 0), time.Unix(200, 0)
	sidecar := corev1.ContainerStatus{Name: "agent", RestartCount: 1}
	sidecar.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{StartedAt: metav1.NewTime(early)}
	sidecar.State.Running = &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(late.Add(time.Minute))}
	run := Run{Pod: &corev1.Pod{}, Container: "app", Started: late}
	require.Equal(t, late, run.since())
	run.Pod.Status.InitContainerStatuses = []corev1.ContainerStatus{sidecar, {Name: "not yet started"}}
	require.Equal(t, early, run.since())
}

func TestAValueIsMaskedWhereTheOtherStreamHasCutItsLine(t *testing.T) {
	var masker redact.Masker
	masker.Text("first-half+second-half")
	padding := strings.Repeat(".", 2*piece-len("first-half"))
	log := read(0, "0 start", "1 "+padding+"first-halfwarning", "2 another", "3 +second-half and more")
	require.Equal(t, padding+redact.Mask+"warning", masker.Message(log.Lines[1].Quoted()))
	require.Equal(t, redact.Mask+" and more", masker.Message(log.Lines[3].Quoted()))
}

func TestARestartedContainerMayHoldWhatAnEarlierRunHasRead(t *testing.T) {
	at := func(seconds int64) metav1.Time { return metav1.NewTime(time.Unix(seconds, 0)) }
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(100)}}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 3}}
	changed := func(created, written int64) bool {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(created)}}
		secret.ManagedFields = []metav1.ManagedFieldsEntry{{Time: new(at(written)), FieldsV1: metav1.NewFieldsV1(`{"f:data":{}}`)}}
		return holdingsOf(pod, at(300).Time, hasScratch(pod)).Changed(SecretUse{}, secret)
	}
	require.False(t, changed(50, 200), "it can keep nothing")
	pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	require.True(t, changed(50, 200))
	require.False(t, changed(50, 60), "it was written before the pod was")
	require.False(t, changed(200, 200), "the pod has waited for it")
}

func TestAProbeIsBlamedOnlyForTheRunThatItHasKilled(t *testing.T) {
	crash := Trouble{Run: Run{Started: started, End: &corev1.ContainerStateTerminated{}}}
	for after, want := range map[time.Duration]string{time.Minute: "it was killed", -time.Minute: "in an earlier run it was killed"} {
		kill := corev1.Event{Reason: "Killing", Message: "failed liveness probe", LastTimestamp: metav1.NewTime(started.Add(after))}
		require.Equal(t, want+", as its liveness probe has failed", telling([]corev1.Event{kill}, crash).String())
	}
}
