package lease

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

const noteAnnotation = "helmflow.io/note"

// Note is JSON that lies in a Lease of that name, since whoever may deploy may write Leases. The name must not begin as a lock's does.
type Note[T any] string

// parse reads what format has written into an annotation.
func parse[T any](lease *coordinationv1.Lease, annotation string) (*T, error) {
	var note struct {
		Version int `json:"version"`
		Content *T  `json:"content"`
	}
	if json.Unmarshal([]byte(lease.Annotations[annotation]), &note) != nil || note.Version != 1 || note.Content == nil {
		const unreadable = "the Lease %s/%s cannot be read: upgrade helmflow, or delete it if it was edited by hand"
		return nil, fault.Permanentf(unreadable, lease.Namespace, lease.Name)
	}
	return note.Content, nil
}

func format[T any](content *T) (string, error) {
	encoded, err := json.Marshal(content)
	return fmt.Sprintf(`{"version":1,"content":%s}`, encoded), err
}

// Read returns nil if the namespace has no such note.
func (n Note[T]) Read(ctx context.Context, cluster *kube.Cluster, namespace string) (*T, error) {
	content, err := read[T](ctx, cluster.Typed.CoordinationV1().Leases(namespace), string(n))
	if err != nil {
		return nil, redact.Errorf("read the Lease %s/%s: %w", namespace, n, err)
	}
	return content, nil
}

func read[T any](ctx context.Context, leases coordination.LeaseInterface, name string) (*T, error) {
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if fault.Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parse[T](lease, noteAnnotation)
}

// ReadAll returns the notes of some namespaces, in one request that covers the whole cluster.
func (n Note[T]) ReadAll(ctx context.Context, cluster *kube.Cluster, namespaces []string) (map[string]*T, error) {
	list, err := cluster.Typed.CoordinationV1().Leases("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + string(n)})
	if err != nil {
		return nil, redact.Errorf("list the Leases %s: %w", n, err)
	}
	notes := map[string]*T{}
	for _, lease := range list.Items {
		if !slices.Contains(namespaces, lease.Namespace) {
			continue
		}
		if notes[lease.Namespace], err = parse[T](&lease, noteAnnotation); err != nil {
			return nil, err
		}
	}
	return notes, nil
}

// Edit changes the note, and starts over if someone else is quicker. Nil stands for none. It reports false if the namespace does not exist.
func (n Note[T]) Edit(ctx context.Context, cluster *kube.Cluster, namespace string, edit func(*T) *T) (bool, error) {
	for {
		switch err := editNote(ctx, cluster.Typed.CoordinationV1().Leases(namespace), string(n), nil, edit); {
		case outraced(err):
		case fault.Absent(err), apierrors.HasStatusCause(err, "NamespaceTerminating"):
			return false, nil
		case err != nil:
			return false, redact.Errorf("write the Lease %s/%s: %w", namespace, n, err)
		default:
			return true, nil
		}
	}
}

// editNote tries once. A new Lease gets the labels besides helmflow's own.
func editNote[T any](ctx context.Context, leases coordination.LeaseInterface, name string, more labels.Set, edit func(*T) *T) error {
	var content *T
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	exists := err == nil
	if exists {
		content, err = parse[T](lease, noteAnnotation)
	} else if fault.Absent(err) {
		lease, err = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Labels:      labels.Merge(labels.Set{kube.ManagedByLabel: "helmflow"}, more),
			Annotations: map[string]string{},
		}}, nil
	}
	if err != nil {
		return err
	}
	content = edit(content)
	was := lease.Annotations[noteAnnotation]
	if lease.Annotations[noteAnnotation], err = format(content); err != nil {
		return err
	}
	switch {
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
