package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

var now = time.Unix(1_800_000_000, 0)

// change is what has happened to the first of a workload's two pods since the last look.
type change func(*corev1.Pod)

func ago(age time.Duration) metav1.Time { return metav1.NewTime(now.Add(-age)) }

func readiness(status corev1.ConditionStatus, since time.Duration) change {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodReady, Status: status, LastTransitionTime: ago(since)},
			{Type: corev1.ContainersReady, Status: status, LastTransitionTime: ago(since)},
		}
	}
}

func with(name corev1.PodConditionType, status corev1.ConditionStatus) change {
	return func(pod *corev1.Pod) {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: name, Status: status})
	}
}

func replaced(age time.Duration) change {
	return func(pod *corev1.Pod) {
		pod.UID, pod.CreationTimestamp = "new", ago(age)
		readiness(corev1.ConditionFalse, age)(pod)
	}
}

func all(changes ...change) change {
	return func(pod *corev1.Pod) {
		for _, one := range changes {
			one(pod)
		}
	}
}

func TestASoakBlamesAVersionOnlyForWhatItsPodsHaveDone(t *testing.T) {
	unready, readyAgain := readiness(corev1.ConditionFalse, time.Second), readiness(corev1.ConditionTrue, time.Second)
	restarts := func(pod *corev1.Pod) { pod.Status.ContainerStatuses[0].RestartCount++ }
	lost := func(pod *corev1.Pod) { pod.Status.Conditions[0].Status = corev1.ConditionFalse }
	found := func(pod *corev1.Pod) {
		pod.Status.Conditions[0] = corev1.PodCondition{Type: corev1.PodReady, Status: "True"}
	}
	ended := all(unready, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
	resized := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"memory": resource.MustParse("1Gi")}
	}
	deleted := func(pod *corev1.Pod) {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(ago(-25*time.Second)), new(int64(30))
	}
	sidecarRebooted := func(age time.Duration) change {
		return func(pod *corev1.Pod) {
			sidecar := corev1.ContainerStatus{RestartCount: 1}
			sidecar.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{Reason: "Unknown"}
			sidecar.State.Running = &corev1.ContainerStateRunning{StartedAt: ago(age)}
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, sidecar)
		}
	}
	pending := with(corev1.PodResizePending, "True")
	const pass, fail, starting = protocol.VerdictPass, protocol.VerdictFail, protocol.VerdictStarting
	for name, c := range map[string]struct {
		looks []change
		want  []protocol.Verdict
	}{
		"its node reboots": {
			[]change{all(), all(sidecarRebooted(2*time.Second), restarts, readyAgain)}, []protocol.Verdict{pass, pass},
		},
		"it restarts after an old reboot":  {[]change{sidecarRebooted(2 * time.Minute), restarts}, []protocol.Verdict{pass, fail}},
		"it restarts, as a resize waits":   {[]change{pending, restarts}, []protocol.Verdict{pass, fail}},
		"its resize finds room":            {[]change{pending, all(restarts, readyAgain)}, []protocol.Verdict{pass, pass}},
		"it has restarted before the soak": {[]change{restarts, all()}, []protocol.Verdict{pass, pass}},
		"it restarts":                      {[]change{all(), restarts}, []protocol.Verdict{pass, fail}},
		"it is unready between two looks":  {[]change{all(), readyAgain, all()}, []protocol.Verdict{pass, fail, pass}},
		"it is unready at a look":          {[]change{all(), unready, readyAgain}, []protocol.Verdict{pass, fail, pass}},
		"it is evicted for its own disk":   {[]change{all(), ended, all()}, []protocol.Verdict{pass, fail, pass}},
		"it is evicted for its node":       {[]change{all(), all(ended, with(corev1.DisruptionTarget, "True"))}, []protocol.Verdict{pass, pass}},
		"its node is lost, and is back":    {[]change{all(), lost, found}, []protocol.Verdict{pass, pass, pass}},
		"its node is lost, and reboots": {
			[]change{all(), lost, all(restarts, unready), readyAgain, restarts}, []protocol.Verdict{pass, pass, starting, pass, fail},
		},
		"its successor finds no node":     {[]change{all(), all(replaced(time.Hour), with(corev1.PodScheduled, "False"))}, []protocol.Verdict{pass, pass}},
		"its successor starts":            {[]change{all(), replaced(time.Minute), readyAgain}, []protocol.Verdict{pass, starting, pass}},
		"its successor never does":        {[]change{all(), replaced(time.Hour)}, []protocol.Verdict{pass, fail}},
		"it is unready, and then deleted": {[]change{all(), all(readiness(corev1.ConditionFalse, 9*time.Second), deleted)}, []protocol.Verdict{pass, fail}},
		"it is deleted, and then unready": {[]change{all(), all(deleted, unready)}, []protocol.Verdict{pass, pass}},
		"it is resized": {
			[]change{all(), all(resized, restarts, unready), readyAgain, restarts}, []protocol.Verdict{pass, starting, pass, fail},
		},
	} {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "one", CreationTimestamp: ago(time.Hour)}}
		pod.Spec.Containers = []corev1.Container{{ResizePolicy: []corev1.ContainerResizePolicy{{RestartPolicy: corev1.RestartContainer}}}}
		pod.Status.ContainerStatuses = make([]corev1.ContainerStatus, 1)
		readiness(corev1.ConditionTrue, time.Minute)(&pod)
		other, look := *pod.DeepCopy(), Look{Patience: 5 * time.Minute, Now: now}
		other.UID = "other"
		var got []protocol.Verdict
		for _, happen := range c.looks {
			happen(&pod)
			look.Before, look.Next = look.Next, &protocol.Sight{Pods: map[string]protocol.PodSight{}}
			state := ready.State{Done: pod.Status.Conditions[0].Status == corev1.ConditionTrue}
			got = append(got, look.Judge(Object{State: state, Workload: true, Pods: []corev1.Pod{pod, other}}).Verdict)
		}
		require.Equal(t, c.want, got, name)
	}
}

func TestWhatHasNoPodToBlameIsJudgedByItsState(t *testing.T) {
	require.Equal(t, protocol.VerdictFail, Look{}.Judge(Object{}).Verdict)
	require.Equal(t, protocol.VerdictUnknown, Look{}.Judge(Object{Workload: true}).Verdict)
	require.Equal(t, protocol.VerdictUnknown, Look{}.Judge(Object{State: ready.State{Done: true}, Workload: true, Stopped: true}).Verdict)
	require.Equal(t, protocol.VerdictPass, Look{}.Judge(Object{Dependent: true}).Verdict)
}

func TestWhatASoakMakesOfADependentsNewPodAndOfAGate(t *testing.T) {
	second := func(o Object, happen change) protocol.Verdict {
		o.UID, o.Workload, o.State.Done = "workload", true, !o.Dependent
		look := Look{Patience: 5 * time.Minute, Now: now, Next: &protocol.Sight{Pods: map[string]protocol.PodSight{}}}
		o.Pods = []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{UID: "one"}, Spec: corev1.PodSpec{ReadinessGates: make([]corev1.PodReadinessGate, 1)}}}
		o.Pods[0].Status.ContainerStatuses = make([]corev1.ContainerStatus, 1)
		readiness(corev1.ConditionTrue, time.Hour)(&o.Pods[0])
		require.Equal(t, protocol.VerdictPass, look.Judge(o).Verdict)
		happen(&o.Pods[0])
		look.Before, look.Next, o.Ailing = look.Next, &protocol.Sight{Pods: map[string]protocol.PodSight{}}, nil
		return look.Judge(o).Verdict
	}
	require.Equal(t, protocol.VerdictStarting, second(Object{Dependent: true}, replaced(time.Minute)))
	require.Equal(t, protocol.VerdictFail, second(Object{Dependent: true}, replaced(time.Hour)))
	require.Equal(t, protocol.VerdictPass, second(Object{Dependent: true, Ailing: []types.UID{"one"}}, replaced(time.Hour)))
	require.Equal(t, protocol.VerdictFail, second(Object{}, func(pod *corev1.Pod) { pod.Status.Conditions[0].LastTransitionTime = ago(time.Second) }))
}

func TestNoTimeCountsWhileAWorkloadsStateHidesItsPods(t *testing.T) {
	up := corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "one", CreationTimestamp: ago(time.Hour)}}
	up.Status.ContainerStatuses = make([]corev1.ContainerStatus, 1)
	down := *up.DeepCopy()
	readiness(corev1.ConditionTrue, time.Hour)(&up)
	readiness(corev1.ConditionFalse, time.Minute)(&down)
	done := ready.State{Done: true}
	serves := Object{Dependent: true, State: done, Pods: []corev1.Pod{up}}
	for name, c := range map[string]struct {
		looks []Object
		want  protocol.Verdict
	}{
		"it is paused":                    {[]Object{{Paused: true, State: done, Pods: []corev1.Pod{down}}}, protocol.VerdictFail},
		"it was changed and changed back": {[]Object{{Rewritten: true, State: done, Pods: []corev1.Pod{up}}}, protocol.VerdictStarting},
		"a dependent gets no new pod":     {[]Object{serves, {Dependent: true}, {Dependent: true}}, protocol.VerdictUnknown},
		"a dependent never had one":       {[]Object{{Dependent: true}, {Dependent: true}}, protocol.VerdictPass},
		"a dependent is scaled to none":   {[]Object{serves, {Dependent: true, State: done}}, protocol.VerdictPass},
	} {
		look, verdict := Look{Now: now, Patience: 5 * time.Minute}, protocol.VerdictPass
		for _, o := range c.looks {
			look.Before, look.Next = look.Next, &protocol.Sight{Pods: map[string]protocol.PodSight{}}
			o.UID, o.Workload = "workload", true
			verdict = look.Judge(o).Verdict
		}
		require.Equal(t, c.want, verdict, name)
	}
}

func TestAnEvictionCountsWhenItsEventComesLateOrItsPodWasNeverSeenReady(t *testing.T) {
	successor := corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "new", CreationTimestamp: ago(20 * time.Second)}}
	readiness(corev1.ConditionTrue, 10*time.Second)(&successor)
	for name, c := range map[string]struct {
		seen map[string]protocol.PodSight
		age  time.Duration
		want protocol.Verdict
	}{
		"its pod was on its way out at the first look": {map[string]protocol.PodSight{"old": {}}, 2 * time.Minute, protocol.VerdictFail},
		"its event is late":                            {map[string]protocol.PodSight{}, 25 * time.Second, protocol.VerdictFail},
		"it was before the soak":                       {map[string]protocol.PodSight{}, 2 * time.Minute, protocol.VerdictPass},
		"its workload has ailed before":                {map[string]protocol.PodSight{"workload": {Ails: true}}, time.Second, protocol.VerdictPass},
	} {
		c.seen["new"] = sightOf(&successor)
		look := Look{Now: now, Before: &protocol.Sight{Since: ago(time.Minute).Unix(), Pods: c.seen}}
		look.Next = &protocol.Sight{Pods: map[string]protocol.PodSight{}}
		o := Object{UID: "workload", State: ready.State{Done: true}, Workload: true, Pods: []corev1.Pod{successor}}
		require.True(t, look.Unsettled(o), name)
		o.Events = []corev1.Event{{InvolvedObject: corev1.ObjectReference{UID: "old"}, Reason: "Evicted", Message: "exceeds", LastTimestamp: ago(c.age)}}
		require.Equal(t, c.want, look.Judge(o).Verdict, name)
	}
}

func TestAnOldPodThatServesProvesNoNewOneThatFindsNoNode(t *testing.T) {
	old, pending := corev1.Pod{}, corev1.Pod{}
	old.Labels, pending.Labels = map[string]string{"pod-template-hash": "old"}, map[string]string{"pod-template-hash": "new"}
	readiness(corev1.ConditionTrue, time.Hour)(&old)
	all(replaced(time.Hour), with(corev1.PodScheduled, "False"))(&pending)
	look := Look{Now: now, Next: &protocol.Sight{Pods: map[string]protocol.PodSight{}}}
	require.Equal(t, protocol.VerdictUnknown, look.Judge(Object{Workload: true, Pods: []corev1.Pod{old, pending}}).Verdict)
}

func TestAClientGetsTimeAndOneRestartToFindItsWayBack(t *testing.T) {
	restarts := func(pod *corev1.Pod) { pod.Status.ContainerStatuses[0].RestartCount++ }
	back := readiness(corev1.ConditionTrue, time.Second)
	const pass, fail, starting = protocol.VerdictPass, protocol.VerdictFail, protocol.VerdictStarting
	for name, c := range map[string]struct {
		looks []change
		want  []protocol.Verdict
	}{
		"it reconnects":       {[]change{all(), all(), back, restarts}, []protocol.Verdict{starting, starting, pass, fail}},
		"it restarts once":    {[]change{all(), restarts, back}, []protocol.Verdict{starting, starting, pass}},
		"it keeps crashing":   {[]change{all(), restarts, all(), restarts}, []protocol.Verdict{starting, starting, starting, fail}},
		"it never comes back": {[]change{all(), readiness(corev1.ConditionFalse, time.Hour)}, []protocol.Verdict{starting, fail}},
	} {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "one", CreationTimestamp: ago(2 * time.Hour)}}
		pod.Status.ContainerStatuses = make([]corev1.ContainerStatus, 1)
		readiness(corev1.ConditionFalse, 5*time.Second)(&pod)
		look := Look{Patience: 5 * time.Minute, Now: now}
		var got []protocol.Verdict
		for _, happen := range c.looks {
			happen(&pod)
			look.Before, look.Next = look.Next, &protocol.Sight{Pods: map[string]protocol.PodSight{}}
			got = append(got, look.Judge(Object{Dependent: true, Workload: true, Pods: []corev1.Pod{pod}}).Verdict)
		}
		require.Equal(t, c.want, got, name)
	}
}

func TestAPodThatIsGoneCountsIfItsProbeHadFailedBeforeItWasToldToStop(t *testing.T) {
	successor := corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "new", CreationTimestamp: ago(20 * time.Second)}}
	successor.Spec.Containers = []corev1.Container{{Name: "app", ReadinessProbe: &corev1.Probe{PeriodSeconds: 2, FailureThreshold: 3}}}
	readiness(corev1.ConditionTrue, 10*time.Second)(&successor)
	for first, want := range map[time.Duration]protocol.Verdict{28 * time.Second: protocol.VerdictFail, 21 * time.Second: protocol.VerdictPass} {
		old := corev1.ObjectReference{UID: "old", FieldPath: "spec.containers{app}"}
		look := Look{Now: now, Next: &protocol.Sight{Pods: map[string]protocol.PodSight{}}}
		look.Before = &protocol.Sight{Pods: map[string]protocol.PodSight{"old": {ReadySince: ago(time.Hour).Unix()}}}
		o := Object{State: ready.State{Done: true}, Workload: true, Pods: []corev1.Pod{successor}, Events: []corev1.Event{
			{InvolvedObject: old, Reason: "Killing", FirstTimestamp: ago(20 * time.Second)},
			{InvolvedObject: old, Reason: "Unhealthy", Message: "Readiness probe failed", Count: 5, FirstTimestamp: ago(first), LastTimestamp: ago(first - 8*time.Second)},
		}}
		require.Equal(t, want, look.Judge(o).Verdict, first)
	}
}

func TestAPodOfAnEarlierTemplateIsBlamedOnlyIfTheSoakHasCountedIt(t *testing.T) {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "old"}}
	pod.Status.ContainerStatuses = make([]corev1.ContainerStatus, 1)
	readiness(corev1.ConditionTrue, time.Hour)(&pod)
	crashed := pod.DeepCopy()
	crashed.Status.ContainerStatuses[0].RestartCount++
	eviction := corev1.Event{Reason: "Evicted", Message: "exceeds", LastTimestamp: ago(0)}
	eviction.InvolvedObject.UID = pod.UID
	old, counted := Object{Outgoing: []corev1.Pod{pod}}, Object{Pods: []corev1.Pod{pod}}
	crashes, evicted := Object{Outgoing: []corev1.Pod{*crashed}}, Object{Events: []corev1.Event{eviction}}
	for name, c := range map[string]struct {
		looks []Object
		want  protocol.Verdict
	}{
		"it crashes":                  {[]Object{old, crashes}, protocol.VerdictPass},
		"it is evicted":               {[]Object{old, evicted, evicted}, protocol.VerdictPass},
		"it crashes during a restart": {[]Object{counted, crashes}, protocol.VerdictFail},
	} {
		look, verdict := Look{Now: now}, protocol.VerdictPass
		for _, o := range c.looks {
			require.Equal(t, protocol.VerdictPass, verdict, name)
			look.Before, look.Next = look.Next, &protocol.Sight{Pods: map[string]protocol.PodSight{}}
			o.Workload, o.State.Done = true, true
			verdict = look.Judge(o).Verdict
		}
		require.Equal(t, c.want, verdict, name)
	}
}
