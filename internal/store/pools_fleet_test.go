package store

import (
	"context"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestWhatThePoolsControllerReads(t *testing.T) {
	onBoth(t, func(t *testing.T, s *Store) {
		ctx := t.Context()
		must.Equal(t, "the last of none", must.Get(s.LastDelivery(ctx)), 0)
		for i, handling := range []Handling{Keep, Keep, Note} {
			must.Get(s.AddDelivery(ctx, Delivery{Event: "workflow_job", Payload: []byte{byte(i)}}, handling))
		}
		must.Get(s.AddDelivery(ctx, Delivery{Event: "push", Payload: []byte("{}")}, Keep))
		must.Equal(t, "the last", must.Get(s.LastDelivery(ctx)), 4)
		same(t, "after the first", must.Get(s.DeliveriesAfter(ctx, 1)), "[{2 true} {3 false} {4 false}]")
		if s.postgres {
			s.Alone(ctx, PoolsDuty, func(context.Context) { must.Equal(t, "with the duty", must.Get(s.PoolsHaveController(ctx)), true) })
			must.Equal(t, "without", must.Get(s.PoolsHaveController(ctx)), false)
		}
	})
}
