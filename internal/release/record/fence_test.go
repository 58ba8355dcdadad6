package record

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

// records serves a release's heads, each after a delay.
type records struct {
	metadata.ResourceInterface
	items []metav1.PartialObjectMetadata
	delay time.Duration
}

func (r *records) Resource(schema.GroupVersionResource) metadata.Getter { return r }

func (r *records) Namespace(string) metadata.ResourceInterface { return r }

func (r *records) Get(_ context.Context, name string, _ metav1.GetOptions, _ ...string) (*metav1.PartialObjectMetadata, error) {
	time.Sleep(r.delay)
	if i := slices.IndexFunc(r.items, func(item metav1.PartialObjectMetadata) bool { return item.Name == name }); i >= 0 {
		return &r.items[i], nil
	}
	return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "secrets"}, name)
}

// stored is a record as the owner of a token has written it, or with no token as Helm has.
func stored(revision int, uid types.UID, token string) metav1.PartialObjectMetadata {
	meta := metav1.ObjectMeta{Name: fmt.Sprint("sh.helm.release.v1.app.v", revision), UID: uid, Labels: map[string]string{"version": strconv.Itoa(revision)}}
	if token != "" {
		meta.Annotations = map[string]string{markAnnotation: fmt.Sprintf(`{"version":1,"owner":{"token":%q,"run":%[1]q}}`, token)}
	}
	return metav1.PartialObjectMetadata{ObjectMeta: meta}
}

func (r *records) fence(revision int) *Fence {
	return NewFence(NewStore(&kube.Cluster{Metadata: r}, secrets{}, "shop", "app"), Owner{Token: "mine"}, revision, "uid")
}

func TestTheFenceHoldsOnlyForTheOwnerOfTheSameAndNewestRecord(t *testing.T) {
	for _, n := range []int{2, 500} {
		for want, items := range map[string][]metav1.PartialObjectMetadata{
			"":                            {stored(n-1, "old", "other"), stored(n, "uid", "mine")},
			"run other has since made":    {stored(n, "uid", "mine"), stored(n+1, "new", "other")},
			"another tool has since made": {stored(n+1, "new", "")},
			"run other has taken over":    {stored(n, "uid", "other")},
			"another tool has taken over": {stored(n, "uid", "")},
			"has been deleted":            {stored(n, "made anew", "mine")},
			"deleted by someone else":     nil,
		} {
			head, err := (&records{items: items}).fence(n).Check(t.Context())
			if want == "" {
				require.NoError(t, err)
				require.Equal(t, n, head.Revision)
				continue
			}
			require.ErrorContains(t, err, want)
			require.Equal(t, fault.ClassSuperseded, fault.Classify(err).Class)
		}
	}
}

func TestAWriteNeedsTheRecordAsItsStepHasSeenIt(t *testing.T) {
	for name, c := range map[string]struct {
		since func(*metav1.ObjectMeta)
		moved bool
	}{
		"somebody has labelled it": {since: func(meta *metav1.ObjectMeta) { meta.Labels["backup"] = "yes" }},
		"it has ended":             {since: func(meta *metav1.ObjectMeta) { meta.Labels["status"] = "deployed" }, moved: true},
		"its hook has run": {since: func(meta *metav1.ObjectMeta) {
			meta.Annotations[markAnnotation] = `{"version":1,"owner":{"token":"mine"},"hooks":{"pre-install/0":{"phase":"Succeeded"}}}`
		}, moved: true},
	} {
		r := &records{items: []metav1.PartialObjectMetadata{stored(1, "uid", "mine")}}
		c.since(&r.items[0].ObjectMeta)
		err := r.fence(1).Unmoved(t.Context(), newHead(stored(1, "uid", "mine").ObjectMeta))
		require.Equal(t, c.moved, err != nil, name)
	}
}

func TestTheFenceTrustsALookForASecondFromWhenItAsked(t *testing.T) {
	for name, c := range map[string]struct {
		delay   time.Duration
		then    func(*Fence, Head)
		notices bool
	}{
		"within the second": {then: func(*Fence, Head) { time.Sleep(trustFor - time.Millisecond) }},
		"after it":          {then: func(*Fence, Head) { time.Sleep(trustFor) }, notices: true},
		"a slow answer":     {delay: trustFor, then: func(*Fence, Head) {}, notices: true},
		"in doubt":          {then: func(f *Fence, _ Head) { f.Doubt() }, notices: true},
		"after a write":     {then: func(f *Fence, head Head) { time.Sleep(trustFor); f.Wrote(head) }, notices: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := &records{items: []metav1.PartialObjectMetadata{stored(1, "uid", "mine")}, delay: c.delay}
			fence := r.fence(1)
			head, err := fence.Check(t.Context())
			require.NoError(t, err)
			r.items = append(r.items, stored(2, "new", "other"))
			c.then(fence, head)
			_, err = fence.Check(t.Context())
			require.Equal(t, c.notices, err != nil, name)
		})
	}
}
