// Package logview shows a growing log, which a stranger wrote, as numbered lines of inert, styled text.
package logview

// Line is one line of a log, ready to draw. Its text has no control character but the tab.
type Line struct {
	// Number counts from 1, and never changes while the log grows.
	Number int64  `json:"number"`
	Spans  []Span `json:"spans"`
	// Continues says that the line was too long, and goes on in the next.
	Continues bool `json:"continues,omitempty"`
	// Open says that the log ends within the line, so that it may yet change.
	Open bool `json:"open,omitempty"`
}

// Span is text of one style.
type Span struct {
	Text string `json:"text"`
	// Foreground and Background are absent for the default, a number from "0" to "15" for a colour of the theme, or "#rrggbb".
	Foreground string `json:"fg,omitempty"`
	Background string `json:"bg,omitempty"`
	Bold       bool   `json:"bold,omitempty"`
	Dim        bool   `json:"dim,omitempty"`
	Italic     bool   `json:"italic,omitempty"`
	Underline  bool   `json:"underline,omitempty"`
	Inverse    bool   `json:"inverse,omitempty"`
}

// Match is a line that has what was searched for.
type Match struct {
	Line int64 `json:"line"`
	// Text is the part of the line around the first place where it has it.
	Text string `json:"text"`
}

// Found is the result of a search.
type Found struct {
	Matches []Match `json:"matches"`
	// Next is the line to go on from. It is absent if the search got to the end of the log.
	Next int64 `json:"next,omitempty"`
}
