package report

import (
	"fmt"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// cacheLines says what became of the job's cache, and then which paths were left out of it.
func (r *Report) cacheLines() (lines []string) {
	var skipped []string
	for _, c := range r.Cache {
		line := "cache " + strings.ReplaceAll(string(c.State), "_", " ")
		if c.Bytes > 0 {
			line += ", " + units.Size(c.Bytes).String()
		}
		if c.State == event.CacheHit && c.Commit != "" {
			line += fmt.Sprintf(", from %.12s", c.Commit)
		}
		if c.Reason != "" {
			line += ": " + c.Reason
		}
		lines = append(lines, text.Line(line))
		for _, path := range c.Skipped {
			skipped = append(skipped, text.Line("cache skips "+path))
		}
	}
	return append(lines, skipped...)
}
