package health

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helmflow/helmflow/internal/release/pods"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// unreadyBeforeDeletion reports whether a pod that is being deleted had lost its readiness before that was asked for.
func unreadyBeforeDeletion(pod *corev1.Pod) bool {
	if pod.DeletionTimestamp == nil || pod.DeletionGracePeriodSeconds == nil || pods.Is(pod, corev1.DisruptionTarget) {
		return false
	}
	asked := pod.DeletionTimestamp.Add(-time.Duration(*pod.DeletionGracePeriodSeconds) * time.Second)
	condition := pods.Condition(pod, corev1.ContainersReady)
	return condition.Status == corev1.ConditionFalse && condition.LastTransitionTime.Add(time.Second).Before(asked)
}

// lostReadiness reports whether an event of a pod that is gone shows the same: its probe has failed without a break,
// and often enough before the pod was told to stop. Another pod of the workload tells what the probe was.
func lostReadiness(o Object, event corev1.Event, before protocol.PodSight) bool {
	killing := slices.IndexFunc(o.Events, func(other corev1.Event) bool {
		return other.Reason == "Killing" && other.InvolvedObject.UID == event.InvolvedObject.UID
	})
	failed := event.Reason == "Unhealthy" && strings.HasPrefix(event.Message, "Readiness probe failed")
	if !failed || killing < 0 || len(o.Pods) == 0 || event.FirstTimestamp.Unix() <= before.ReadySince {
		return false
	}
	return slices.ContainsFunc(o.Pods[0].Spec.Containers, func(c corev1.Container) bool {
		probe := c.ReadinessProbe
		if probe == nil || event.InvolvedObject.FieldPath != "spec.containers{"+c.Name+"}" {
			return false
		}
		pace := time.Duration(max(probe.PeriodSeconds, probe.TimeoutSeconds)) * time.Second
		unbroken := event.LastTimestamp.Sub(event.FirstTimestamp.Time) <= time.Duration(event.Count)*pace
		unready := event.FirstTimestamp.Add(time.Duration(probe.FailureThreshold-1) * pace)
		return event.Count >= probe.FailureThreshold && unbroken && unready.Before(o.Events[killing].FirstTimestamp.Time)
	})
}
