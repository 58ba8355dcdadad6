package pods

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Holdings are what a pod may have printed. They are empty where no pod is quoted.
type Holdings struct {
	Containers []corev1.Container
	Secrets    []SecretUse
	// Created is when the pod was. Started is when the container was, and zero or in 1970 if it has yet to be.
	Created, Started time.Time
	// Inherits says that it may have something from earlier runs, whose starts are no longer known.
	Inherits bool
}

// holdingsOf takes whether what is quoted can outlast a container's run.
func holdingsOf(pod *corev1.Pod, started time.Time, lasting bool) Holdings {
	restarted := slices.ContainsFunc(Containers(pod), func(c corev1.ContainerStatus) bool { return c.RestartCount > 0 })
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	return Holdings{containers, secretsOf(pod), pod.CreationTimestamp.Time, started, lasting && restarted}
}

// hasScratch reports whether a container can leave a file for its next run.
func hasScratch(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir != nil || v.Ephemeral != nil || v.PersistentVolumeClaim != nil
	})
}

// firstStart returns the earliest that a pod's status tells of.
func firstStart(pod *corev1.Pod) (first time.Time) {
	for _, c := range Containers(pod) {
		for _, run := range RunsOf(pod, c) {
			if run.Started.Unix() > 0 && (first.IsZero() || run.Started.Before(first)) {
				first = run.Started
			}
		}
	}
	return first
}

// SecretUse is a Secret that a pod can read from its environment or its volumes.
type SecretUse struct {
	Namespace, Name string
	// Keys are those that it cannot start without. Optional says that it can without the Secret.
	Keys     []string
	Optional bool
}

// RotatedError says that a container may hold what a Secret no longer does.
type RotatedError struct{ Secret string }

func (e RotatedError) Error() string {
	return "what it has printed is not shown, as the Secret " + e.Secret +
		" has changed since it started, or cannot be read: kubectl logs shows it unmasked"
}

// Changed reports whether a Secret may have held something else when the pod has read it. A key that is removed leaves no time behind.
func (h Holdings) Changed(u SecretUse, secret *corev1.Secret) bool {
	started := h.Started
	if h.Inherits { // The first run may have waited for the Secret.
		started = slices.MaxFunc([]time.Time{h.Created, secret.CreationTimestamp.Time}, time.Time.Compare)
	}
	written := slices.ContainsFunc(secret.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		fields := string(entry.FieldsV1.GetRawBytes())
		return entry.Time != nil && entry.Time.After(started) && (strings.Contains(fields, `"f:data"`) || strings.Contains(fields, `"f:stringData"`))
	})
	lacks := slices.ContainsFunc(u.Keys, func(key string) bool { _, has := secret.Data[key]; return !has })
	return written || lacks || secret.CreationTimestamp.After(h.Started)
}

func secretsOf(pod *corev1.Pod) (uses []SecretUse) {
	add := func(name string, optional *bool, items ...corev1.KeyToPath) {
		i := slices.IndexFunc(uses, func(use SecretUse) bool { return use.Name == name })
		if i < 0 {
			i, uses = len(uses), append(uses, SecretUse{Namespace: pod.Namespace, Name: name, Optional: true})
		}
		if optional == nil || !*optional {
			uses[i].Optional = false
			for _, item := range items {
				uses[i].Keys = append(uses[i].Keys, item.Key)
			}
		}
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, from := range c.EnvFrom {
			if from.SecretRef != nil {
				add(from.SecretRef.Name, from.SecretRef.Optional)
			}
		}
		for _, variable := range c.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
				add(from.SecretKeyRef.Name, from.SecretKeyRef.Optional, corev1.KeyToPath{Key: from.SecretKeyRef.Key})
			}
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if secret := volume.Secret; secret != nil {
			add(secret.SecretName, secret.Optional, secret.Items...)
		}
		for i := 0; volume.Projected != nil && i < len(volume.Projected.Sources); i++ {
			if secret := volume.Projected.Sources[i].Secret; secret != nil {
				add(secret.Name, secret.Optional, secret.Items...)
			}
		}
	}
	return uses
}
