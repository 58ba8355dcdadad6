package record

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/release"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/utils/lru"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
)

// Store holds the records of one release. It remembers the payloads that it
// has seen, so it should live as long as one run's work on the release.
type Store struct {
	cluster         *kube.Cluster
	driver          Driver
	namespace, name string
	bodies          *lru.Cache
}

// Reader is a Store to those who must not write.
type Reader interface {
	History(ctx context.Context) (History, error)
	Body(ctx context.Context, head Head) (*Body, error)
}

// Kind is that of the objects that hold the records.
func (s *Store) Kind() string { return s.driver.Kind() }

type bodyKey struct {
	uid             types.UID
	resourceVersion string
}

func keyOf(meta metav1.ObjectMeta) bodyKey { return bodyKey{meta.UID, meta.ResourceVersion} }

// NewStore returns the store of the release whose records lie in namespace.
func NewStore(cluster *kube.Cluster, driver Driver, namespace, name string) *Store {
	return &Store{cluster, driver, namespace, name, lru.New(4)}
}

func (s *Store) objectName(revision int) string {
	return fmt.Sprintf("sh.helm.release.v1.%s.v%d", s.name, revision)
}

func (s *Store) heads() metadata.ResourceInterface {
	return s.cluster.Metadata.Resource(s.driver.resource()).Namespace(s.namespace)
}

// History lists the release's records.
func (s *Store) History(ctx context.Context) (History, error) {
	list, err := s.heads().List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + s.name})
	if err != nil {
		return nil, redact.Errorf("list the release's records: %w", err)
	}
	return sorted(list.Items), nil
}

// All lists the histories in a namespace, or in every one, by NAMESPACE/NAME of
// their records. With names it lists only those releases'.
func All(ctx context.Context, cluster *kube.Cluster, driver Driver, namespace string, names ...string) (map[string]History, error) {
	selector := "owner=helm"
	if len(names) > 0 {
		selector += ",name in (" + strings.Join(names, ",") + ")"
	}
	list, err := cluster.Metadata.Resource(driver.resource()).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, redact.Errorf("list release records: %w", err)
	}
	histories := map[string]History{}
	for _, head := range sorted(list.Items) {
		id := head.Meta.Namespace + "/" + head.Name
		histories[id] = append(histories[id], head)
	}
	return histories, nil
}

func sorted(items []metav1.PartialObjectMetadata) History {
	history := make(History, 0, len(items))
	for _, item := range items {
		if head := newHead(item.ObjectMeta); head.Revision > 0 {
			history = append(history, head)
		}
	}
	slices.SortFunc(history, func(a, b Head) int { return cmp.Compare(a.Revision, b.Revision) })
	return history
}

// Head reads one record's metadata. Its Revision is 0 if there is no such record.
func (s *Store) Head(ctx context.Context, revision int) (Head, error) {
	object, err := s.heads().Get(ctx, s.objectName(revision), metav1.GetOptions{})
	if fault.Absent(err) {
		return Head{}, nil
	}
	if err != nil {
		return Head{}, redact.Errorf("read revision %d: %w", revision, err)
	}
	return newHead(object.ObjectMeta), nil
}

// Body reads a record's payload. It is shared: Clone it before changing it.
func (s *Store) Body(ctx context.Context, head Head) (*Body, error) {
	if body, ok := s.bodies.Get(keyOf(head.Meta)); ok {
		return body.(*Body), nil
	}
	meta, payload, err := s.driver.get(ctx, s.cluster.Typed, s.namespace, head.Meta.Name)
	if fault.Absent(err) || err == nil && meta.UID != head.Meta.UID {
		return nil, fault.Transientf(fault.CauseConflict, "revision %d was deleted while it was being read", head.Revision)
	}
	if err != nil {
		return nil, redact.Errorf("read revision %d: %w", head.Revision, err)
	}
	body, err := decodeBody(payload)
	if err != nil {
		return nil, redact.Errorf("read revision %d: %w", head.Revision, err)
	}
	s.bodies.Add(keyOf(meta), body)
	return body, nil
}

// Fits returns an error if the body is too large for a new record.
func Fits(body *Body) error {
	_, err := body.encode(maxEncoded - headroom)
	return err
}

// Create stores a new revision.
func (s *Store) Create(ctx context.Context, body *Body, labels map[string]string, mark Mark) (Head, error) {
	meta := metav1.ObjectMeta{Name: s.objectName(body.Revision), Namespace: s.namespace, Labels: labels}
	return s.put(ctx, meta, body, &mark, "createdAt", maxEncoded-headroom)
}

// Update rewrites a record, status label included, if it is still as head saw
// it. A nil mark leaves the annotations alone.
func (s *Store) Update(ctx context.Context, head Head, body *Body, mark *Mark) (Head, error) {
	meta := *head.Meta.DeepCopy()
	delete(meta.Labels, "createdAt") // As Helm's own updates do.
	return s.put(ctx, meta, body, mark, "modifiedAt", maxEncoded)
}

func (s *Store) put(ctx context.Context, meta metav1.ObjectMeta, body *Body, mark *Mark, stamp string, limit int) (Head, error) {
	payload, err := body.encode(limit)
	if err != nil {
		return Head{}, err
	}
	labels := map[string]string{}
	maps.Copy(labels, meta.Labels)
	maps.Copy(labels, map[string]string{
		"name": s.name, "owner": "helm", "status": body.Info.Status.String(), "version": strconv.Itoa(body.Revision),
		stamp: strconv.FormatInt(time.Now().Unix(), 10),
	})
	meta.Labels = labels
	if mark != nil {
		encoded, err := mark.encode()
		if err != nil {
			return Head{}, err
		}
		metav1.SetMetaDataAnnotation(&meta, markAnnotation, encoded)
	}
	if meta, err = s.driver.put(ctx, s.cluster.Typed, meta, payload); err != nil {
		return Head{}, redact.Errorf("record revision %d as %s: %w", body.Revision, body.Info.Status, err)
	}
	s.bodies.Add(keyOf(meta), body)
	return newHead(meta), nil
}

// SetMark replaces a record's mark, if the record is still as head saw it.
func (s *Store) SetMark(ctx context.Context, head Head, mark Mark) (Head, error) {
	encoded, err := mark.encode()
	if err != nil {
		return Head{}, err
	}
	updated, err := s.patch(ctx, head, metav1.ObjectMeta{Annotations: map[string]string{markAnnotation: encoded}})
	if body, ok := s.bodies.Get(keyOf(head.Meta)); ok && err == nil {
		s.bodies.Remove(keyOf(head.Meta))
		s.bodies.Add(keyOf(updated.Meta), body)
	}
	return updated, err
}

// Relabel sets only the status label, for a record whose payload is corrupt.
func (s *Store) Relabel(ctx context.Context, head Head, status release.Status) (Head, error) {
	return s.patch(ctx, head, metav1.ObjectMeta{Labels: map[string]string{"status": status.String()}})
}

func (s *Store) patch(ctx context.Context, head Head, change metav1.ObjectMeta) (Head, error) {
	change.ResourceVersion = head.Meta.ResourceVersion
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: change})
	if err != nil {
		return Head{}, err
	}
	object, err := s.heads().Patch(ctx, head.Meta.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kube.FieldManager})
	if err != nil {
		return Head{}, redact.Errorf("note progress on revision %d: %w", head.Revision, err)
	}
	return newHead(object.ObjectMeta), nil
}

// Delete removes a record.
func (s *Store) Delete(ctx context.Context, head Head) error {
	err := s.heads().Delete(ctx, head.Meta.Name, *metav1.NewPreconditionDeleteOptions(string(head.Meta.UID)))
	if err != nil && !fault.Absent(err) {
		return redact.Errorf("delete revision %d: %w", head.Revision, err)
	}
	return nil
}
