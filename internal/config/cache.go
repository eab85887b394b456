package config

import (
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func (l *Limits) readCache(v value) {
	if !v.IsMap() && !v.IsList() && strings.EqualFold(v.Text(), "off") {
		l.Cache = 0
		return
	}
	l.Cache = v.Size(jobfile.MinDisk) / units.MiB * units.MiB // a drive has whole blocks
}
