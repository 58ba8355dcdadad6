package kube

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/helmflow/helmflow/internal/fault"
)

func TestARefusalCountsOnceAStartingApiserverCannotBeItsCause(t *testing.T) {
	forbidden := apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "a", errors.New(`User "ci" cannot delete resource "pods" in API group "" in the namespace "shop"`))
	permanent, outage := fault.Permanentf("no"), apierrors.NewServiceUnavailable("later")
	for _, c := range []struct {
		answer       error
		lasts, takes time.Duration
		refusal, err error
	}{
		{answer: permanent, lasts: time.Hour, refusal: permanent},
		{answer: outage, lasts: time.Hour, err: outage},
		{answer: forbidden, lasts: time.Second, takes: time.Second},
		{answer: forbidden, lasts: time.Hour, takes: fault.Classify(forbidden).Grace, refusal: forbidden},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			refusal, err := Try(t.Context(), func() error {
				if time.Since(start) < c.lasts {
					return c.answer
				}
				return nil
			})
			require.Equal(t, [2]error{c.refusal, c.err}, [2]error{refusal, err})
			require.Equal(t, c.takes, time.Since(start), c.answer)
		})
	}
}

func TestEachRunsAllAndReportsWhatARetryCannotCure(t *testing.T) {
	errs := []error{nil, apierrors.NewServiceUnavailable("later"), fault.Permanentf("no"), nil}
	var ran atomic.Int32
	require.Equal(t, errs[2], Each(len(errs), func(i int) error { ran.Add(1); return errs[i] }))
	require.EqualValues(t, len(errs), ran.Load())
}
