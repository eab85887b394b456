package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// cleanUpTime is how long further signals are ignored, so that a double Ctrl-C cannot cut the clean-up short.
const cleanUpTime = 5 * time.Second

// signalled is the cause of the context's end after a signal.
type signalled struct{ syscall.Signal }

func (s signalled) Error() string { return s.String() }

// untilSignalled returns a context that ends at the first signal. A much later one ends the process.
func untilSignalled() (_ context.Context, stopListening func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		cancel(signalled{(<-signals).(syscall.Signal)})
		time.Sleep(cleanUpTime)
		signal.Stop(signals)
	}()
	return ctx, func() { signal.Stop(signals) }
}
