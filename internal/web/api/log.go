package api

import (
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/logview"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// Lines is a window on a log or a console. It has fewer lines than were asked for where they are long.
type Lines struct {
	Lines []logview.Line `json:"lines"`
	// Total and Bytes measure the whole log so far.
	Total int64 `json:"total"`
	Bytes int64 `json:"bytes"`
}

// Progress is the data of a stream's event "progress". Each is whole, so none that was missed is needed.
type Progress struct {
	State      store.State      `json:"state"`
	Conclusion event.Conclusion `json:"conclusion,omitempty"`
	// Attempt is the one that the rest describes: the one that was asked for, or else the latest.
	Attempt int `json:"attempt"`
	// Lines and Bytes measure its log. If only Bytes has changed, so has the last line.
	Lines int64 `json:"lines"`
	Bytes int64 `json:"bytes"`
	// Revision changes when the job should be fetched again, and Network when its network should.
	Revision string `json:"revision"`
	Network  int64  `json:"network"`
	Sealed   bool   `json:"sealed"`
}

// EndReason says why a stream ended.
type EndReason string

// The reasons.
const (
	// EndDone says that nothing more will happen.
	EndDone EndReason = "done"
	// EndDenied says that the caller may see the job no longer.
	EndDenied EndReason = "denied"
)

// End is the data of a stream's event "end", after which a client does not connect again.
type End struct {
	Reason EndReason `json:"reason"`
}
