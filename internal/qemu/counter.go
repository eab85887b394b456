package qemu

import (
	"sync"
	"time"
)

// counterKHz measures the rate of the host's time-stamp counter. /proc/cpuinfo
// will not do: on bare metal it shows a clock that changes with the load.
var counterKHz = sync.OnceValue(func() int64 {
	startTicks, start := sampleCounter()
	time.Sleep(20 * time.Millisecond)
	endTicks, end := sampleCounter()
	return (endTicks - startTicks) * int64(time.Millisecond) / int64(end.Sub(start))
})

// sampleCounter reads the counter and the clock together, keeping the try that was least interrupted.
func sampleCounter() (ticks int64, at time.Time) {
	best := int64(-1)
	for range 20 {
		before, now, after := readCounter(), time.Now(), readCounter()
		if best < 0 || after-before < best {
			best, ticks, at = after-before, before, now
		}
	}
	return ticks, at
}
