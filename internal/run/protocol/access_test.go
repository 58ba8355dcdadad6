package protocol

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/helmflow/helmflow/api"
)

func TestARunTakesOnlyItsOwnFreshReceipts(t *testing.T) {
	name, key := NewGrant()
	_, otherKey := NewGrant()
	given := time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)
	order := api.Order{Name: api.SignalApprove, At: given, Signal: api.Signal{By: "bob"}, Verified: true}
	receipt := Receipt(key, order)
	for what, c := range map[string]struct {
		grant   string
		receipt []byte
		age     time.Duration
		want    bool
	}{
		"a fresh one":           {name, receipt, 0, true},
		"nearly too old":        {name, receipt, RequestLife - time.Second, true},
		"a clock that is ahead": {name, receipt, -time.Minute, true},
		"an old one":            {name, receipt, RequestLife, false},
		"another run's":         {name, Receipt(otherKey, order), 0, false},
		"a changed one":         {name, bytes.Replace(receipt, []byte(`"bob"`), []byte(`"eve"`), 1), 0, false},
		"a short one":           {name, receipt[:10], 0, false},
		"none":                  {name, nil, 0, false},
		"a run with no grant":   {"", receipt, 0, false},
		"a grant with no key":   {"made-up", receipt, 0, false},
	} {
		got, admitted := Run{Grant: c.grant}.Admitted(c.receipt, order.At.Add(c.age))
		assert.Equal(t, c.want, admitted, what)
		if c.want {
			assert.Equal(t, order, got, what)
		}
	}
}
