package config

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Budget is a size, or else a share of the disk.
type Budget struct {
	Size    units.Size
	Percent int
}

// Of returns the budget on a disk of this size.
func (b Budget) Of(disk units.Size) units.Size {
	if b.Percent == 0 {
		return b.Size
	}
	return disk / 100 * units.Size(b.Percent)
}

func parseBudget(s string) (Budget, error) {
	if number, isShare := strings.CutSuffix(strings.TrimSpace(s), "%"); isShare {
		if percent, err := strconv.Atoi(strings.TrimSpace(number)); err == nil && percent >= 1 && percent <= 100 {
			return Budget{Percent: percent}, nil
		}
	} else if size, err := units.ParseSize(s); err == nil && size >= units.MiB {
		return Budget{Size: size}, nil
	}
	return Budget{}, fmt.Errorf("%q is not a budget; write a size of at least 1MiB, or a share of the disk from 1%% to 100%%", s)
}

// RoomForARecord is what control needs free for a job to start.
func (l Limits) RoomForARecord() units.Size { return l.FreeDisk + l.RecordSize() }
