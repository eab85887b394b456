package jobs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// collectAll takes the job's files out of the VM. After an error the VM is of no more use.
func (x *execution) collectAll(ctx context.Context) error {
	work := x.spec.Work
	if len(work.JUnit)+len(work.Artifacts) == 0 {
		return nil
	}
	defer x.endPhase(event.PhaseCollect)
	if err := x.collect(ctx, event.JUnit, work.JUnit, config.JUnitLimit); err != nil {
		return err
	}
	return x.collect(ctx, event.Artifacts, work.Artifacts, x.blobLimit)
}

func (x *execution) collect(ctx context.Context, kind event.BlobKind, patterns []string, limit units.Size) error {
	if len(patterns) == 0 {
		return nil
	}
	inputs := make(chan guest.Input, 1)
	blob := &blobWriter{sink: x.sink, kind: kind, limit: int64(limit), hash: sha256.New(), inputs: inputs}
	result, err := x.vm.Steer(ctx, guest.Request{Collect: &guest.Collect{Patterns: patterns}}, inputs, blob, io.Discard)

	c := event.Collected{Kind: kind}
	for i, pattern := range patterns {
		if slices.Contains(result.Unmatched, i) {
			c.Unmatched = append(c.Unmatched, pattern)
		}
	}
	var inGuest *machine.GuestError
	if errors.As(err, &inGuest) {
		err = nil // the VM is still there
	}
	switch {
	case blob.size > blob.limit && kind == event.Artifacts:
		c.Error = fmt.Sprintf("they are over %s; collect less, or have the operator raise limits.artifacts", limit)
	case blob.size > blob.limit:
		c.Error = fmt.Sprintf("they are over %s; name fewer files", limit)
	case inGuest != nil:
		c.Error = inGuest.Text()
	case err != nil:
		c.Error = "the VM ended first"
	case blob.size > 0:
		c.Size, c.SHA256, c.Files = blob.size, hex.EncodeToString(blob.hash.Sum(nil)), max(result.Files, 0)
	}
	x.emit(event.Event{Collected: &c})
	return err
}

// blobWriter measures what the guest sends, and passes none of it on past the limit.
type blobWriter struct {
	sink        event.Sink
	kind        event.BlobKind
	size, limit int64
	hash        hash.Hash
	inputs      chan<- guest.Input
}

func (b *blobWriter) Write(p []byte) (int, error) {
	if b.size > b.limit || len(p) == 0 {
		return len(p), nil
	}
	if b.size += int64(len(p)); b.size > b.limit {
		b.inputs <- guest.Input{Stop: true}
		return len(p), nil
	}
	b.hash.Write(p)
	return len(p), b.sink.Emit(event.Event{Blob: &event.Blob{Kind: b.kind, Data: p}})
}
