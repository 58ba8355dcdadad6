package apply

import "testing"

func TestReplicasBelongToWhoeverHasTheSayAfterwards(t *testing.T) {
	for name, c := range map[string]struct {
		scaling
		want replicas
	}{
		"the same number, under an autoscaler":       {scaling{asks: true, askedSame: true, askedBefore: true, scaled: true, governed: true}, asLive},
		"the same number, after a hand edit":         {scaling{asks: true, askedSame: true, askedBefore: true, governed: true}, asMerged},
		"the same number, and the autoscaler goes":   {scaling{asks: true, askedSame: true, askedBefore: true, scaled: true, scalerDropped: true}, asMerged},
		"a new number, under an autoscaler":          {scaling{asks: true, askedBefore: true, scaled: true, governed: true}, asMerged},
		"no number any more, and a new autoscaler":   {scaling{askedBefore: true, governed: true}, asLive},
		"no number any more, and no autoscaler":      {scaling{askedBefore: true}, asMerged},
		"never a number, and the autoscaler goes":    {scaling{scaled: true, scalerDropped: true}, asDefault},
		"never a number, and another's is in charge": {scaling{scaled: true, scalerDropped: true, governed: true}, asLive},
	} {
		if got := c.replicas(); got != c.want {
			t.Errorf("%s: %d, want %d", name, got, c.want)
		}
	}
}
