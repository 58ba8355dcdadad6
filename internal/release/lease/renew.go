package lease

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/helmflow/helmflow/internal/fault"
)

// renewal is the state of a Lock's background renewals, guarded by Lock.mu.
type renewal struct {
	users     int
	idleSince time.Time
	stop      context.CancelFunc
	// yields is what the Lease should say, and offered whether it may say "true".
	yields, offered bool
}

// Keep renews the Lease until done is called and for one duration more, which
// bridges the gap to the next step. A renewal that fails is only tried again:
// a chart's own webhook may be refusing it.
func (l *Lock) Keep() (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users++
	if l.stop == nil {
		ctx, stop := context.WithCancel(context.Background())
		l.stop = stop
		go l.renewUntilIdle(ctx)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.users--
		l.idleSince = time.Now()
	}
}

// Offer lets a run with different input take the Lease, until withdraw is
// called. The offer rides on the next renewal, so a short wait costs no write.
func (l *Lock) Offer() (withdraw func(context.Context)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.yields = true
	return func(ctx context.Context) {
		l.mu.Lock()
		offered := l.offered
		l.yields = false
		l.mu.Unlock()
		if offered {
			_ = l.renew(ctx) // The next renewal withdraws it otherwise.
		}
	}
}

func (l *Lock) renewUntilIdle(ctx context.Context) {
	ticker := time.NewTicker(l.duration / 3)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		err := l.renew(ctx)
		lost := fault.Absent(err) || apierrors.IsInvalid(err)
		l.mu.Lock()
		if ctx.Err() == nil && l.users == 0 && (lost || time.Since(l.idleSince) > l.duration) {
			l.stopRenewing()
		}
		l.mu.Unlock()
	}
}

// stopRenewing needs l.mu.
func (l *Lock) stopRenewing() {
	if l.stop != nil {
		l.stop()
		l.stop = nil
	}
}

// renew patches rather than updates, as several workers may renew for one owner.
func (l *Lock) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.duration/2)
	defer cancel()
	l.mu.Lock()
	yields := l.yields
	l.offered = yields
	l.mu.Unlock()
	now := time.Now()
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/spec/holderIdentity","value":%q},{"op":"add","path":"/spec/renewTime","value":%q},`+
		`{"op":"add","path":"/metadata/annotations/helmflow.io~1yields","value":"%t"}]`, l.owner.Token, now.UTC().Format(metav1.RFC3339Micro), yields)
	lease, err := l.client.Patch(ctx, l.name, types.JSONPatchType, patch, metav1.PatchOptions{})
	if err == nil {
		l.confirm(lease, now)
	}
	return err
}
