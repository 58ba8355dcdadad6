package lease

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

const noteAnnotation = "helmflow.io/note"

// Note is JSON that lies in a Lease of that name, since whoever may deploy may write Leases. The name must not begin as a lock's does.
type Note[T any] string

// unreadable is the error for a note that somebody has edited, or that a newer helmflow has written.
func unreadable(lease *coordinationv1.Lease) error {
	return fault.Permanentf("the Lease %s/%s cannot be read: upgrade helmflow, or delete it if it was edited by hand", lease.Namespace, lease.Name)
}

func (Note[T]) parse(lease *coordinationv1.Lease) (*T, error) {
	var note struct {
		Version int `json:"version"`
		Content *T  `json:"content"`
	}
	if json.Unmarshal([]byte(lease.Annotations[noteAnnotation]), &note) != nil || note.Version != 1 || note.Content == nil {
		return nil, unreadable(lease)
	}
	return note.Content, nil
}

// Read returns nil if the namespace has no such note.
func (n Note[T]) Read(ctx context.Context, cluster *kube.Cluster, namespace string) (*T, error) {
	lease, err := cluster.Typed.CoordinationV1().Leases(namespace).Get(ctx, string(n), metav1.GetOptions{})
	if fault.Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the Lease %s/%s: %w", namespace, n, err)
	}
	return n.parse(lease)
}

// ReadAll returns the notes of some namespaces, in one request that covers the whole cluster.
func (n Note[T]) ReadAll(ctx context.Context, cluster *kube.Cluster, namespaces []string) (map[string]*T, error) {
	list, err := cluster.Typed.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + string(n)})
	if err != nil {
		return nil, fmt.Errorf("list the Leases %s: %w", n, err)
	}
	notes := map[string]*T{}
	for _, lease := range list.Items {
		if !slices.Contains(namespaces, lease.Namespace) {
			continue
		}
		if notes[lease.Namespace], err = n.parse(&lease); err != nil {
			return nil, err
		}
	}
	return notes, nil
}

// Edit changes the note, and starts over if someone else is quicker. Nil stands for none. It reports false if the namespace does not exist.
func (n Note[T]) Edit(ctx context.Context, cluster *kube.Cluster, namespace string, edit func(*T) *T) (bool, error) {
	for {
		switch err := n.edit(ctx, cluster, namespace, edit); {
		case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		case fault.Absent(err), apierrors.HasStatusCause(err, "NamespaceTerminating"):
			return false, nil
		case err != nil:
			return false, fmt.Errorf("write the Lease %s/%s: %w", namespace, n, err)
		default:
			return true, nil
		}
	}
}

func (n Note[T]) edit(ctx context.Context, cluster *kube.Cluster, namespace string, edit func(*T) *T) error {
	leases := cluster.Typed.CoordinationV1().Leases(namespace)
	var content *T
	lease, err := leases.Get(ctx, string(n), metav1.GetOptions{})
	exists := err == nil
	if exists {
		content, err = n.parse(lease)
	} else if fault.Absent(err) {
		lease, err = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
			Name:        string(n),
			Labels:      map[string]string{kube.ManagedByLabel: "helmflow"},
			Annotations: map[string]string{},
		}}, nil
	}
	if err != nil {
		return err
	}
	content = edit(content)
	encoded, err := json.Marshal(content)
	if err != nil {
		return err
	}
	was := lease.Annotations[noteAnnotation]
	switch lease.Annotations[noteAnnotation] = fmt.Sprintf(`{"version":1,"content":%s}`, encoded); {
	case content == nil && exists:
		err = leases.Delete(ctx, lease.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: &lease.ResourceVersion}})
	case content == nil, lease.Annotations[noteAnnotation] == was:
	case exists:
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	default:
		_, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	}
	if exists && fault.Absent(err) {
		return apierrors.NewConflict(coordinationv1.Resource("leases"), lease.Name, err)
	}
	return err
}
