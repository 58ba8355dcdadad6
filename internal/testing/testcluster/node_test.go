package testcluster_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	always    = corev1.RestartPolicyAlways
	never     = corev1.RestartPolicyNever
	onFailure = corev1.RestartPolicyOnFailure
)

func podTemplate(policy corev1.RestartPolicy, image string, annotations ...string) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "test"}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			RestartPolicy:  policy,
			InitContainers: []corev1.Container{{Name: "init", Image: "registry.example.com/init"}},
			Containers:     []corev1.Container{{Name: "main", Image: "registry.example.com/" + image}},
		},
	}
	for _, annotation := range annotations {
		name, value, _ := strings.Cut(annotation, "=")
		template.Annotations["sim.helmflow.io/"+name] = value
	}
	return template
}

// startPod creates the pod "p", and returns a function that waits until it goes through a state.
func startPod(t *testing.T, client kubernetes.Interface, namespace string, template corev1.PodTemplateSpec) func(string) {
	t.Helper()
	template.Name = "p"
	pods := client.CoreV1().Pods(namespace)
	pod, err := pods.Create(t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	check(t, err)
	watch, err := pods.Watch(t.Context(), metav1.ListOptions{ResourceVersion: pod.ResourceVersion, TimeoutSeconds: new(int64(30))})
	check(t, err)
	t.Cleanup(watch.Stop)
	return func(want string) {
		t.Helper()
		for event := range watch.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && len(pod.Status.ContainerStatuses) > 0 {
				if got := state(pod); got != want {
					t.Fatalf("the pod is %s, want %s", got, want)
				}
				return
			}
		}
		t.Fatalf("the pod never became %s", want)
	}
}

func state(pod *corev1.Pod) string {
	container := pod.Status.ContainerStatuses[0]
	switch {
	case container.State.Waiting != nil:
		return container.State.Waiting.Reason
	case container.State.Running != nil && container.Ready:
		return "Ready"
	default:
		return string(pod.Status.Phase)
	}
}

func TestAPodLivesAsItsImageAndAnnotationsSay(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		pod    corev1.PodTemplateSpec
		states []string
	}{
		"long-lived":         {podTemplate(always, "app"), []string{"Ready"}},
		"one-shot":           {podTemplate(onFailure, "app"), []string{"Succeeded"}},
		"missing image":      {podTemplate(never, "does-not-exist"), []string{"ImagePullBackOff"}},
		"slow to get ready":  {podTemplate(always, "app", "ready-after=100ms"), []string{"Running", "Ready"}},
		"slow to fail":       {podTemplate(never, "app", "run-for=100ms", "outcome=fail"), []string{"Ready", "Failed"}},
		"crash loop":         {podTemplate(always, "app", "outcome=crash-loop"), []string{"CrashLoopBackOff"}},
		"long-lived failure": {podTemplate(always, "app", "outcome=fail"), []string{"CrashLoopBackOff"}},
	} {
		t.Run(name, func(t *testing.T) {
			client, namespace := newNamespace(t)
			next := startPod(t, client, namespace, test.pod)
			for _, want := range test.states {
				next(want)
			}
		})
	}
}

func TestAMissingImageIsNamedInAWarning(t *testing.T) {
	t.Parallel()
	client, namespace := newNamespace(t)
	startPod(t, client, namespace, podTemplate(always, "does-not-exist:1"))("ImagePullBackOff")
	events, err := client.CoreV1().Events(namespace).List(t.Context(), metav1.ListOptions{FieldSelector: "type=Warning,reason=Failed,involvedObject.name=p"})
	check(t, err)
	if len(events.Items) != 1 || !strings.Contains(events.Items[0].Message, "registry.example.com/does-not-exist:1") {
		t.Errorf("warnings: %v", events.Items)
	}
}

func TestAHeldPodRunsUntilFinishAndThenHasLogsAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	for outcome, success := range map[string]bool{"Ready": true, "CrashLoopBackOff": false} {
		client, namespace := newNamespace(t)
		next := startPod(t, client, namespace, podTemplate(always, "app", "outcome=hold"))
		next("Running")
		check(t, cluster.Finish(t.Context(), namespace, "app=test", success))
		next("Running") // Finish's own change
		next(outcome)

		pods := client.CoreV1().Pods(namespace)
		log, err := pods.GetLogs("p", &corev1.PodLogOptions{}).DoRaw(t.Context())
		check(t, err)
		if want := strings.Join(cluster.LogLines(), "\n") + "\n"; string(log) != want {
			t.Errorf("log = %q, want %q", log, want)
		}
		check(t, pods.Delete(t.Context(), "p", metav1.DeleteOptions{}))
		eventually(t, "the pod is gone", func() bool {
			_, err := pods.Get(t.Context(), "p", metav1.GetOptions{})
			return apierrors.IsNotFound(err)
		})
	}
}
