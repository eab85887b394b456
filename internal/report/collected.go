package report

import (
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// uncollected returns, a line each, the files that the job named and that were not kept.
func (r *Report) uncollected() (lines []string) {
	for _, c := range []*event.Collected{r.Artifacts, r.JUnit} {
		if c == nil {
			continue
		}
		if c.Error != "" {
			lines = append(lines, text.Line(fmt.Sprintf("%s: no files were kept: %s", c.Kind, text.Head(c.Error, 300))))
		}
		for _, pattern := range c.Unmatched[:min(len(c.Unmatched), maxListed)] {
			lines = append(lines, text.Line(fmt.Sprintf("%s: no file matches %q", c.Kind, text.Head(pattern, 200))))
		}
	}
	return lines
}
