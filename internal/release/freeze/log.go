package freeze

import (
	"context"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/lease"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// logName is that of the Lease that has the history of a namespace's freezes.
const logName = Board + "-log"

// maxEvents bounds those of one namespace.
const maxEvents = 500

// event is a freeze that was set or lifted, as far as it lies in one namespace.
type event struct {
	protocol.Freeze
	// At is when it was written.
	At       time.Time `json:"at"`
	Lifts    bool      `json:"lifts,omitempty"`
	Stack    string    `json:"stack,omitempty"`
	Releases []string  `json:"releases"`
}

func logOf(cluster *kube.Cluster, namespace string) lease.Log[event] {
	return lease.NewLog[event](cluster, namespace, logName)
}

// Logged returns the namespaces in which a freeze is on record: of all, or of one.
func Logged(ctx context.Context, cluster *kube.Cluster, namespace string) (namespaces []string, _ error) {
	list, err := cluster.Typed.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + logName})
	if err != nil {
		return nil, redact.Errorf("list the freezes on record: %w", err)
	}
	for _, log := range list.Items {
		namespaces = append(namespaces, log.Namespace)
	}
	return namespaces, nil
}

// PutOnRecord notes that some releases were frozen or freed. It leaves out those whose namespace does not exist.
func PutOnRecord(ctx context.Context, cluster *kube.Cluster, choice Choice, freeze protocol.Freeze, lifts bool) error {
	ids, at := byNamespace(choice.Releases), time.Now().UTC()
	namespaces := slices.Collect(maps.Keys(ids))
	stack := record.Claim{Stack: choice.Scope.Stack, Environment: choice.Scope.Environment}.String()
	return kube.Each(len(namespaces), func(i int) error {
		now := event{Freeze: freeze, At: at, Lifts: lifts, Stack: stack, Releases: ids[namespaces[i]]}
		err := logOf(cluster, namespaces[i]).Edit(ctx, func(events []event) []event {
			events = slices.DeleteFunc(events, func(e event) bool {
				again := e.Lifts == lifts && e.Since.Equal(freeze.Since) && e.By == freeze.By && e.Reason == freeze.Reason && slices.Equal(e.Releases, now.Releases)
				return again || time.Since(e.At) > protocol.HistoryTime
			})
			return append(events[max(len(events)+1-maxEvents, 0):], now)
		})
		if fault.Absent(err) {
			return nil
		}
		return err
	})
}

// History returns, by release, the freezes that were set and lifted in a namespace. Those that have named no single
// release are under protocol.AnyRelease.
func History(ctx context.Context, cluster *kube.Cluster, namespace string) (map[string][]protocol.Past, error) {
	events, err := logOf(cluster, namespace).Read(ctx)
	history := map[string][]protocol.Past{}
	for _, e := range events {
		past := protocol.Past{At: e.At, Operation: string(protocol.QuestionFreeze), By: e.By, Reason: e.Reason, Stack: e.Stack, Outcome: "succeeded"}
		past.Verified = e.Verified
		if e.Lifts {
			past.Operation = string(protocol.QuestionUnfreeze)
		} else if !e.Until.IsZero() {
			past.Detail = "until " + e.Until.UTC().Format(time.RFC3339)
		}
		if slices.Equal(e.Releases, []string{anyIn(namespace)}) {
			e.Releases = []string{protocol.AnyRelease}
		}
		for _, release := range e.Releases {
			history[release] = append(history[release], past)
		}
	}
	return history, err
}
