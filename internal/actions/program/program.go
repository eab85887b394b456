// Package program keeps GitHub's runner program, apart from the root images.
package program

import (
	"fmt"
	"time"
)

// Program is one release of the runner, ready for a VM.
type Program struct {
	Version string `json:"version"`
	// Digest is that of the archive, as "sha256:" and hex.
	Digest string `json:"digest"`
	// Drive is a read-only file system that holds the archive's files, for machine.Shape.
	Drive string `json:"drive"`
	// Expires is when GitHub stops giving this version jobs. It is zero if that is not known.
	Expires time.Time `json:"expires,omitzero"`
	// Estimated says that Expires is counted from when a newer release was first seen, and is not GitHub's own date.
	Estimated bool `json:"estimated,omitempty"`
	// Newer is the latest release that is known, if that is not this one.
	Newer string `json:"newer,omitempty"`
	// Checked is when GitHub was last asked for its release, and Problem what went wrong then.
	Checked time.Time `json:"checked,omitzero"`
	Problem string    `json:"problem,omitempty"`
}

const (
	importCommand = "`firebreak runner import FILE --sha256 HEX`"
	howToUpdate   = "run `firebreak runner update`, or " + importCommand
)

// Warning is empty unless the program has expired, or will within warnBefore.
func (p Program) Warning(now time.Time, warnBefore time.Duration) string {
	if p.Expires.IsZero() || p.Expires.Sub(now) > warnBefore {
		return ""
	}
	verb, when := "stops", "on"
	if !now.Before(p.Expires) {
		verb = "stopped"
	}
	if p.Estimated {
		verb, when = "probably "+verb, "around"
	}
	warning := fmt.Sprintf("GitHub %s giving jobs to runner %s %s %s", verb, p.Version, when, p.Expires.UTC().Format(time.DateOnly))
	if p.Newer != "" {
		warning += ", and " + p.Newer + " is out"
	}
	if p.Problem != "" {
		return warning + "; the last check for a newer one failed: " + p.Problem
	}
	return warning + "; " + howToUpdate
}
