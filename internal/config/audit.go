package config

import (
	"time"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Audit says what becomes of jobs' records.
type Audit struct {
	Findings Findings
}

// Findings says what is worth a security team's notice.
type Findings struct {
	// Upload is how much a job may send without one.
	Upload units.Size
	// FullCPU is how long it may keep all its CPUs busy.
	FullCPU time.Duration
}

func defaultAudit() Audit {
	return Audit{Findings: Findings{Upload: 100 * units.MiB, FullCPU: 20 * time.Minute}}
}
