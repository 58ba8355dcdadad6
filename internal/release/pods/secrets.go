package pods

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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

// ChangedSince reports whether the Secret may have held something else at a time. A key that is removed leaves no time behind.
func (u SecretUse) ChangedSince(secret *corev1.Secret, started time.Time) bool {
	written := slices.ContainsFunc(secret.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		fields := string(entry.FieldsV1.GetRawBytes())
		return entry.Time != nil && entry.Time.After(started) && (strings.Contains(fields, `"f:data"`) || strings.Contains(fields, `"f:stringData"`))
	})
	lacks := slices.ContainsFunc(u.Keys, func(key string) bool { _, has := secret.Data[key]; return !has })
	return written || lacks || secret.CreationTimestamp.After(started)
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
