package web

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestTheCacheDropsTheLeastRecentlyUsedToStayWithinItsMemory(t *testing.T) {
	c := newCache[int](35_000)
	use := func(key string, memory int64) (uses int) {
		must.Do(t, c.with(t.Context(), key, func(n *int) (int64, error) {
			*n++
			uses = *n
			return memory, nil
		}))
		if c.used > c.limit {
			t.Fatalf("it takes %d", c.used)
		}
		return uses
	}
	must.Equal(t, "the uses", fmt.Sprint(use("a", 10_000), use("b", 10_000), use("c", 10_000), use("a", 10_000), use("d", 10_000)), "1 1 1 2 1")
	must.Equal(t, "after one was dropped", fmt.Sprint(use("a", 10_000), use("c", 10_000), use("b", 10_000)), "3 2 1")
	must.Equal(t, "of one that outgrows it", fmt.Sprint(use("b", 50_000), use("b", 0)), "2 1")
	for i := range 1000 {
		use(fmt.Sprint(i), 0)
	}
	must.Equal(t, "whether empty values count", len(c.entries) < 100, true)
}
