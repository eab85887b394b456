// Package program keeps GitHub's runner program, apart from the root images.
package program

import "time"

// Program is one release of the runner, ready for a VM.
type Program struct {
	Version string
	// Digest is that of the archive, as "sha256:" and hex.
	Digest string
	// Drive is a read-only file system that holds the archive's files, for machine.Shape.
	Drive string
	// Expires is when GitHub stops giving this version jobs. It is zero if that is not known.
	Expires time.Time
}
