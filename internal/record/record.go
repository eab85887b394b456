// Package record is the format of a job's record: chained events, the seal, and the file
// that holds them. It needs no database and no daemon. docs/record-format.md is its specification.
package record

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
)

// Digest is "sha256:" and 64 digits of lower-case hex.
type Digest string

const digestPrefix = "sha256:"

// DigestOf hashes data.
func DigestOf(data []byte) Digest {
	sum := sha256.Sum256(data)
	return digestFrom(sum[:])
}

func digestFrom(sum []byte) Digest { return Digest(digestPrefix + hex.EncodeToString(sum)) }

// ParseDigest reads one as a person would paste it: the prefix is optional, and case does not matter.
func ParseDigest(s string) (Digest, error) {
	sum, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(strings.Trim(s, " \t\r\n`")), digestPrefix))
	if err != nil || len(sum) != sha256.Size {
		return "", fmt.Errorf("%.80q is no digest, which is sha256: and 64 hex digits", s)
	}
	return digestFrom(sum), nil
}

// Hex returns the digits alone.
func (d Digest) Hex() string { return strings.TrimPrefix(string(d), digestPrefix) }

// Name is that of a file, in a record's folder and in an export.
type Name string

// The files that a seal covers, and the seal.
const (
	EventsFile    Name = "events.jsonl"
	LogFile       Name = "log"
	ConsoleFile   Name = "console"
	ArtifactsFile Name = "artifacts.tar"
	JUnitFile     Name = "junit.tar"
	SealFile      Name = "seal.json"
)

// Covered lists the files that a seal covers if they are there.
var Covered = []Name{EventsFile, LogFile, ConsoleFile, ArtifactsFile, JUnitFile}

// Part returns the part with which a file is removed.
func (n Name) Part() Part {
	switch n {
	case LogFile, ConsoleFile:
		return Logs
	case ArtifactsFile, JUnitFile:
		return Artifacts
	default:
		return Events
	}
}

// File is one that a seal covers.
type File struct {
	Name   Name   `json:"name"`
	Size   int64  `json:"size"`
	Digest Digest `json:"digest"`
}

// Measure reads a file to its end.
func Measure(name Name, r io.Reader) (File, error) {
	h := sha256.New()
	size, err := io.Copy(h, r)
	return File{name, size, digestFrom(h.Sum(nil))}, err
}

// Line is one line of events.jsonl.
type Line struct {
	// Seq counts from 1.
	Seq int64 `json:"seq"`
	// Prev is the digest of the line before.
	Prev Digest `json:"prev,omitempty"`
	// Step is the index of the step that was running, if one was.
	Step *int `json:"step,omitempty"`
	event.Event
}

// Predicate is what a seal says, beside the digests of the record's files.
type Predicate struct {
	Job      event.Job       `json:"job"`
	Machine  *event.Machine  `json:"machine,omitempty"`
	Outcome  *event.Outcome  `json:"outcome,omitempty"`
	Teardown *event.Teardown `json:"teardown,omitempty"`
	// Events counts the chained events, and Head is the digest of the last.
	Events int64  `json:"events"`
	Head   Digest `json:"head,omitempty"`
	Marks  Marks  `json:"marks,omitzero"`
	// Ledger is the ledger just before this seal went into it, so the seal's digest pins all earlier history.
	Ledger Tree `json:"ledger"`
	// Incomplete says why the record is not whole. Such a record never verifies as valid.
	Incomplete string `json:"incomplete,omitempty"`
	// Began and Ended are the times of the first and the last event, or without any, that of the job's creation.
	Began  time.Time `json:"began"`
	Ended  time.Time `json:"ended"`
	Sealed time.Time `json:"sealed"`
}
