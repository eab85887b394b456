package runner

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/mask"
)

const maxLine = 1024

// lines hands each line of a stream to a function, cut at maxLine.
type lines struct {
	each func(string)
	line []byte
}

func (l *lines) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		piece, whole := bytes.CutSuffix(piece, []byte("\n"))
		if l.line = append(l.line, piece[:min(len(piece), maxLine-len(l.line))]...); whole {
			l.each(string(l.line))
			l.line = l.line[:0]
		}
	}
	return len(p), nil
}

// head keeps the start of a stream.
type head struct {
	limit int
	data  []byte
	cut   bool
}

func (h *head) Write(p []byte) (int, error) {
	room := h.limit - len(h.data)
	h.data, h.cut = append(h.data, p[:min(len(p), room)]...), h.cut || len(p) > room
	return len(p), nil
}

// masked leaves out the end of what was cut, which may be most of a secret.
func (h *head) masked(masker mask.Masker) string {
	if h.cut {
		return string((&mask.Stream{Masker: masker}).Next(h.data))
	}
	return masker.String(string(h.data))
}

var hintForm = lazy.MustCompile(`^([A-Za-z0-9][\w-]{0,99}/[\w.-]{1,100}) ([1-9]\d{0,17}) ([1-9]\d{0,5})$`)

// Checked returns the empty Hint for one that has not the form of a guest's.
func (h Hint) Checked() Hint {
	return parseHint(fmt.Sprint(h.Repository, " ", h.RunID, " ", h.RunAttempt))
}

// parseHint gives the empty Hint for anything but "owner/name run attempt".
func parseHint(s string) (h Hint) {
	m := hintForm().FindStringSubmatch(s)
	if m == nil || strings.HasSuffix(m[1], "/.") || strings.HasSuffix(m[1], "/..") {
		return h
	}
	h.Repository = m[1]
	h.RunID, _ = strconv.ParseInt(m[2], 10, 64)
	h.RunAttempt, _ = strconv.Atoi(m[3])
	return h
}
