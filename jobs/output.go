package jobs

import (
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/mask"
)

// output is one of a step's two streams. A guest has no secret to print unless a server gave it one unasked, so the masking is a backstop.
type output struct {
	sink   event.Sink
	stderr bool
	masked mask.Stream
}

func (x *execution) newOutput(stderr bool) *output {
	return &output{x.sink, stderr, mask.Stream{Masker: x.masker}}
}

func (o *output) Write(p []byte) (int, error) {
	if err := o.emit(o.masked.Next(p)); err != nil {
		return 0, err
	}
	return len(p), nil
}

// end needs no error: a sink that fails has already stopped the job.
func (o *output) end() { _ = o.emit(o.masked.End()) }

func (o *output) emit(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	return o.sink.Emit(event.Event{Output: &event.Output{Stderr: o.stderr, Data: data}})
}
