package link

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	// perLine is about what the chain adds to an event.
	perLine = 160
	// otherLines is room for the events that no setting counts: steps, phases and usage.
	otherLines = 8 * units.MiB
)

// Allowance is what a worker may still add to one job's record. The log needs none, as its writer cuts it.
type Allowance struct {
	console, lines units.Size
	// Each verdict can be followed by two events: a package and a reply.
	verdicts, followers, processes int
	blobs                          map[event.BlobKind]*blobAllowance
}

type blobAllowance struct {
	setting     string
	size, limit units.Size
	hash        hash.Hash
	collected   bool
}

// NewAllowance returns that of a job that has had no event.
func NewAllowance(l jobfile.RecordLimits) *Allowance {
	return &Allowance{
		console: l.Console, followers: 2 * l.NetworkEvents, processes: l.Processes,
		verdicts: l.NetworkEvents + 1, // the last count of dropped packets
		lines:    otherLines + 2*units.KiB*units.Size(l.NetworkEvents+l.Processes),
		blobs: map[event.BlobKind]*blobAllowance{
			event.Artifacts: {setting: "limits.artifacts", limit: l.Artifacts, hash: sha256.New()},
			event.JUnit:     {setting: "the limit on JUnit files", limit: config.JUnitLimit, hash: sha256.New()},
		},
	}
}

// Spend counts an event from DecodeEvent. After an error the allowance is of no more use.
func (a *Allowance) Spend(e event.Event) error { return refusal("an event", a.spend(e)) }

func (a *Allowance) spend(e event.Event) (err error) {
	switch {
	case e.Output != nil:
		return nil
	case e.Console != nil:
		return take(&a.console, units.Size(len(e.Console.Data)), "limits.console")
	case e.Blob != nil:
		return a.blobs[e.Blob.Kind].add(e.Blob.Data)
	case e.Collected != nil:
		err = a.blobs[e.Collected.Kind].end(*e.Collected)
	case e.Lookup != nil, e.Connection != nil, e.Request != nil, e.Drop != nil:
		err = take(&a.verdicts, 1, event.NetworkEventsLimit)
	case e.Closed != nil, e.Reply != nil, e.Package != nil:
		err = take(&a.followers, 1, event.NetworkEventsLimit)
	case e.GuestClaim != nil:
		err = take(&a.processes, len(e.GuestClaim.Processes), event.ProcessesLimit)
	}
	if err != nil {
		return err
	}
	// It is measured as the record will spell it, which can be many times what was sent.
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return take(&a.lines, units.Size(len(line)+perLine), "the room for a job's events")
}

func take[T int | units.Size](left *T, amount T, limit string) error {
	if *left -= amount; *left < 0 {
		return fmt.Errorf("it goes beyond %s", limit)
	}
	return nil
}

var errCollected = errors.New("that blob has ended")

func (b *blobAllowance) add(data []byte) error {
	if b.collected {
		return errCollected
	} else if b.size += units.Size(len(data)); b.size > b.limit {
		return fmt.Errorf("it goes beyond %s", b.setting)
	}
	b.hash.Write(data)
	return nil
}

func (b *blobAllowance) end(c event.Collected) error {
	if b.collected {
		return errCollected
	} else if b.collected = true; c.Kept() && (c.Size != int64(b.size) || c.SHA256 != hex.EncodeToString(b.hash.Sum(nil))) {
		return errors.New("its size or its hash is not that of the blob")
	}
	return nil
}
