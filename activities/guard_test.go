package activities

import (
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/helmflow/helmflow/internal/release/grant"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// inputTypes is a registry that keeps each activity's.
type inputTypes struct {
	worker.ActivityRegistry
	byName map[string]reflect.Type
}

func (r inputTypes) RegisterActivityWithOptions(do any, options activity.RegisterOptions) {
	r.byName[options.Name] = reflect.TypeOf(do).In(1)
}

func TestEachActivityHasAClaimOrIsListedAsUnguarded(t *testing.T) {
	registry := inputTypes{byName: map[string]reflect.Type{}}
	(&activities{registry: registry}).register()
	require.Contains(t, registry.byName, protocol.AcquireLock.Name)
	for name, input := range registry.byName {
		known := !reflect.ValueOf(grant.ClaimOf(reflect.New(input).Interface())).IsZero()
		assert.NotEqual(t, known, slices.Contains(unguarded, name), "%q takes a %s: it belongs in either ClaimOf or unguarded", name, input)
	}
}
