package agent

import (
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/guest"
)

// watch notices the memory or the disk running out during a request, so that a failure can name its real cause.
type watch struct {
	kills string
	done  chan struct{}
	full  chan bool
}

func watchResources() *watch {
	w := &watch{oomKills(), make(chan struct{}), make(chan bool)}
	go func() {
		// Tools often delete what they were writing before they exit, so one look at the end is not enough.
		tick := time.NewTicker(200 * time.Millisecond)
		defer tick.Stop()
		for full := false; ; {
			select {
			case <-tick.C:
				full = full || diskFull()
			case <-w.done:
				w.full <- full || diskFull()
				return
			}
		}
	}()
	return w
}

func (w *watch) stop() (outOfMemory, diskFull bool) {
	close(w.done)
	return oomKills() != w.kills, <-w.full
}

func oomKills() string {
	stats, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := strings.Cut(string(stats), "\noom_kill ")
	count, _, _ := strings.Cut(rest, "\n")
	return count
}

func diskFull() bool {
	const nearlyNone = 2 << 20 // ext4 refuses large writes a little before the last block
	var s unix.Statfs_t
	return unix.Statfs(guest.Workspace, &s) == nil && (s.Bavail*uint64(s.Bsize) < nearlyNone || s.Ffree == 0)
}
