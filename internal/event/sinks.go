package event

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

var errRecordClosed = errors.New("the job has ended")

// Closable returns a sink that passes nothing on once end has returned. So no event can follow a job's outcome, whatever goroutine lingers.
func Closable(sink Sink) (_ Sink, end func()) {
	var mu sync.RWMutex
	closed := false
	return func(e Event) error {
			mu.RLock()
			defer mu.RUnlock()
			if closed {
				return errRecordClosed
			}
			return sink(e)
		}, func() {
			mu.Lock()
			defer mu.Unlock()
			closed = true
		}
}

// StopOnError returns a sink that stops a job whose events cannot be recorded.
func StopOnError(sink Sink, stop context.CancelCauseFunc) Sink {
	return func(e Event) error {
		err := sink(e)
		if err != nil {
			stop(StopWith(Error, CauseRecord, "the job's output could not be recorded: "+err.Error()))
		}
		return err
	}
}

// StopOnDenial is the sink of a job that has "on_denied: fail".
func StopOnDenial(sink Sink, stop context.CancelCauseFunc) Sink {
	return func(e Event) error {
		err := sink(e)
		if reason := e.Denial(); reason != "" {
			message := fmt.Sprintf(`the job has "on_denied: fail", and %s was denied: %s`, e.Attempt(), reason.Explain())
			stop(Stop{Outcome: Outcome{Conclusion: Failure, Cause: CauseDenied, ExitCode: 1, Message: message}})
		}
		return err
	}
}

// Attempt says in a phrase what an event with a Denial kept from leaving.
func (e Event) Attempt() string {
	switch {
	case e.Lookup != nil:
		return "a lookup of " + e.Lookup.Host
	case e.Connection != nil:
		return fmt.Sprintf("a connection to %s:%d", e.Connection.Host, e.Connection.Port)
	case e.Request != nil:
		return fmt.Sprintf("%s %s%s", e.Request.Method, e.Request.Host, e.Request.Path)
	case e.Drop != nil:
		return "a packet"
	default:
		return "some of its traffic"
	}
}
