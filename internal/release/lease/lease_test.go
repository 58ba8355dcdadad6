package lease

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/precedence"
)

var leases = coordinationv1.Resource("leases")

// shelf holds one Lease. e2e/faults has the races against an apiserver.
type shelf struct {
	coordination.LeaseInterface
	mu      sync.Mutex
	lease   *coordinationv1.Lease
	refusal error
	patches []string
}

func (s *shelf) Get(_ context.Context, name string, _ metav1.GetOptions) (*coordinationv1.Lease, error) {
	if s.lease == nil {
		return nil, apierrors.NewNotFound(leases, name)
	}
	return s.lease.DeepCopy(), nil
}

func (s *shelf) Create(ctx context.Context, lease *coordinationv1.Lease, _ metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return s.Update(ctx, lease, metav1.UpdateOptions{})
}

func (s *shelf) Update(_ context.Context, lease *coordinationv1.Lease, _ metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	if s.lease != nil && s.lease.ResourceVersion != lease.ResourceVersion {
		return nil, apierrors.NewConflict(leases, lease.Name, errors.New("it has changed"))
	}
	if s.refusal == nil {
		lease.ResourceVersion += "1"
		s.lease = lease
	}
	return lease, s.refusal
}

func (s *shelf) Patch(_ context.Context, _ string, _ types.PatchType, patch []byte, _ metav1.PatchOptions, _ ...string) (*coordinationv1.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.patches = append(s.patches, string(patch))
	return s.lease, s.refusal
}

func (s *shelf) Delete(_ context.Context, name string, options metav1.DeleteOptions) error {
	if *options.Preconditions.ResourceVersion != s.lease.ResourceVersion {
		return apierrors.NewConflict(leases, name, errors.New("it has changed"))
	}
	s.lease = nil
	return nil
}

func (s *shelf) renewals() []string {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.patches
}

func (s *shelf) lock(owner record.Owner) *Lock {
	return &Lock{client: s, name: "helmflow.app", owner: owner, duration: DefaultDuration}
}

func (s *shelf) takenBy(t *testing.T, token string) *Lock {
	t.Helper()
	l := s.lock(record.Owner{Token: token, Workflow: "workflow-" + token, Turn: precedence.Turn{Run: "run-" + token, Realm: "realm"}})
	taken, err := l.Take(t.Context(), peek(t, l, nil))
	require.NoError(t, err)
	require.True(t, taken)
	return l
}

func nothing(*ledger.Ledger) error { return nil }

func peek(t *testing.T, l *Lock, last *Holder) *Holder {
	t.Helper()
	holder, err := l.Peek(t.Context(), last)
	require.NoError(t, err)
	return holder
}

func TestALiveLeaseIsFreeOnlyToItsHolderAndToItsWorkflowsNextExecution(t *testing.T) {
	s := &shelf{}
	s.takenBy(t, "a")
	for owner, want := range map[record.Owner]bool{
		{Token: "a"}: true,
		{Token: "b", Turn: precedence.Turn{Realm: "realm"}, Workflow: "workflow-a"}: true,
		{Token: "b", Turn: precedence.Turn{Realm: "other"}, Workflow: "workflow-a"}: false,
		{Token: "b", Turn: precedence.Turn{Realm: "realm"}, Workflow: "workflow-b"}: false,
	} {
		l := s.lock(owner)
		require.Equal(t, want, l.Free(peek(t, l, nil)), "%+v", owner)
	}
}

func TestALeaseExpiresByTheWatchersClock(t *testing.T) {
	for name, c := range map[string]struct {
		// behind is how far the holder's clock is behind, and watched for how long the Lease is looked at.
		behind, watched time.Duration
		renewed, free   bool
	}{
		"not yet":                  {watched: DefaultDuration - time.Second},
		"it has stood still":       {watched: DefaultDuration, free: true},
		"it was renewed meanwhile": {watched: DefaultDuration, renewed: true},
		"a slow clock":             {behind: maxSkew},
		"a fast clock":             {behind: -time.Hour, watched: DefaultDuration, free: true},
		"older than any skew":      {behind: maxSkew + DefaultDuration, free: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &shelf{}
			s.takenBy(t, "a")
			s.lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(-c.behind)))
			rival := s.lock(record.Owner{Token: "b"})
			first := peek(t, rival, nil)
			time.Sleep(c.watched)
			if c.renewed {
				s.lease.Spec.RenewTime = new(metav1.NowMicro())
			}
			require.Equal(t, c.free, rival.Free(peek(t, rival, first)), name)
		})
	}
}

func TestALeaseRemembersTheLastOfThoseWhoAbandonedIt(t *testing.T) {
	s := &shelf{}
	var tokens []string
	for i := range maxFormer + 3 {
		tokens = append(tokens, fmt.Sprint("t", i))
		s.takenBy(t, tokens[i])
	}
	next := s.lock(record.Owner{Token: "next"})
	require.Equal(t, tokens[3:], next.Abandoners(peek(t, next, nil)))
}

func TestLosingTheRaceForALeaseIsNoError(t *testing.T) {
	for _, refusal := range []error{apierrors.NewAlreadyExists(leases, "a"), apierrors.NewConflict(leases, "a", errors.New("it has changed"))} {
		taken, err := (&shelf{refusal: refusal}).lock(record.Owner{Token: "a"}).Take(t.Context(), nil)
		require.NoError(t, err)
		require.False(t, taken)
	}
	_, err := (&shelf{refusal: apierrors.NewServiceUnavailable("later")}).lock(record.Owner{Token: "a"}).Take(t.Context(), nil)
	require.True(t, apierrors.IsServiceUnavailable(err), err)
}

func TestAFormerHolderIsSupersededAndLeavesItsSuccessorsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &shelf{}
		former := s.takenBy(t, "a")
		time.Sleep(DefaultDuration)
		successor := s.takenBy(t, "b")
		err := former.Confirm(t.Context())
		require.Equal(t, fault.ClassSuperseded, fault.Classify(err).Class)
		require.ErrorContains(t, err, "run-b")
		require.NoError(t, former.Release(t.Context(), nothing))
		require.NotNil(t, s.lease)
		require.NoError(t, successor.Release(t.Context(), nothing))
		require.Nil(t, s.lease)
	})
}

func TestRenewalsOutlastRefusalsAndBridgeOnlyAShortGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &shelf{}
		l := s.takenBy(t, "a")
		s.refusal = apierrors.NewInternalError(errors.New("failed calling webhook"))
		done := l.Keep()
		time.Sleep(2 * DefaultDuration)
		require.Len(t, s.renewals(), 6)
		done()
		time.Sleep(time.Hour)
		require.Len(t, s.renewals(), 10)
	})
}

func TestAnOfferCostsAWriteOnlyOnceARenewalHasCarriedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &shelf{}
		l := s.takenBy(t, "a")
		defer l.Keep()()
		l.Offer()(t.Context())
		require.Empty(t, s.renewals())
		withdraw := l.Offer()
		time.Sleep(DefaultDuration / 3)
		require.Len(t, s.renewals(), 1)
		withdraw(t.Context())
		renewals := s.renewals()
		require.Len(t, renewals, 2)
		require.True(t, strings.HasSuffix(renewals[0], `"true"}]`) && strings.HasSuffix(renewals[1], `"false"}]`), renewals)
		require.NoError(t, l.Release(t.Context(), nothing))
	})
}
