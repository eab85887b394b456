package archive

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/firebreak-ci/firebreak/internal/joblog"
	"github.com/firebreak-ci/firebreak/internal/record"
)

const (
	followEvery = time.Second
	flushAgain  = 250 * time.Millisecond
	// maxGrowth is how much of the growing files one piece takes.
	maxGrowth = 2 << 20
	// elsewhere ends the name of a member that only describes a file, which has an object of its own.
	elsewhere = ".elsewhere"
)

// growing has the events last, so that none arrives before the output that it points to.
var growing = []record.Name{record.LogFile, record.ConsoleFile, record.EventsFile}

// collected are the files that appear whole.
var collected = []record.Name{record.ArtifactsFile, record.JUnitFile}

// follower sends one record to the bucket, in numbered pieces that are never changed.
type follower struct {
	*Archive
	id
	dir joblog.Dir
	// ended says that the notes are written. Until then one could be caught halfway.
	ended atomic.Bool
	stop  func()

	// largeTurn is for uploading a large file, and large describes those that have been.
	largeTurn chan struct{}
	largeMu   sync.Mutex
	large     map[record.Name][]byte

	// turn guards the rest.
	turn chan struct{}
	next int
	// sent has the size so far of each file that is in a piece.
	sent map[record.Name]int64
	// pending is sent again unchanged after a failure, since it may have arrived and been read.
	pending []member
}

func (a *Archive) newFollower(r id, dir joblog.Dir) *follower {
	return &follower{
		Archive: a, id: r, dir: dir, largeTurn: make(chan struct{}, 1), large: map[record.Name][]byte{}, turn: make(chan struct{}, 1), sent: map[record.Name]int64{},
	}
}

// Follow sends what is added to a new record in its Own folder to the bucket, about once a second, until Unfollow.
// After a failure it goes on trying, and calls warn only for the first of a run.
func (a *Archive) Follow(job string, attempt int, warn func(error)) {
	if !a.Shared() {
		return
	}
	f := a.newFollower(id{job, attempt}, a.Own(job, attempt))
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	f.stop = func() {
		cancel()
		<-stopped
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.followers[f.id] != nil {
		cancel()
		return
	}
	a.followers[f.id] = f
	go func() {
		defer close(stopped)
		for failing := false; sleep(ctx, followEvery); {
			err := f.send(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				warn(err)
			}
			failing = err != nil
		}
	}()
}

// Flush returns once the bucket has all that a followed record has by now, its notes included. It tries until ctx ends.
func (a *Archive) Flush(ctx context.Context, job string, attempt int) error {
	a.mu.Lock()
	f := a.followers[id{job, attempt}]
	a.mu.Unlock()
	if f == nil {
		return nil
	}
	f.ended.Store(true)
	for {
		if err := f.send(ctx); err == nil || !sleep(ctx, flushAgain) {
			return err
		}
	}
}

// Unfollow sends nothing more. The record is about to be sealed, which sends all of it.
func (a *Archive) Unfollow(job string, attempt int) {
	a.mu.Lock()
	f := a.followers[id{job, attempt}]
	delete(a.followers, id{job, attempt})
	a.mu.Unlock()
	if f != nil {
		f.stop()
	}
}

func (f *follower) send(ctx context.Context) error {
	if err := f.sendPieces(ctx); err != nil {
		return err
	}
	// These come last, and out of turn, so that a Check's files do not wait behind a gigabyte.
	if described, err := f.sendLarge(ctx); err != nil || !described {
		return err
	}
	return f.sendPieces(ctx)
}

func take(ctx context.Context, turn chan struct{}) (release func(), err error) {
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (f *follower) sendPieces(ctx context.Context) error {
	release, err := take(ctx, f.turn)
	if err != nil {
		return err
	}
	defer release()
	// Measured once, and the events first, so that they get their turn however fast the log grows.
	sizes := map[record.Name]int64{}
	for _, name := range slices.Backward(growing) {
		if sizes[name], err = sizeOf(f.dir.Path(name)); err != nil {
			return err
		}
	}
	for {
		if f.pending == nil {
			if f.pending, err = f.cut(sizes); f.pending == nil {
				return err
			}
		}
		if err := f.putPack(ctx, f.pieceKey(f.next), f.pending); err != nil {
			return err
		}
		f.next, f.pending = f.next+1, nil
	}
}

// cut returns the next piece, or nil if there is nothing to send.
func (f *follower) cut(sizes map[record.Name]int64) (piece []member, _ error) {
	sent, room := maps.Clone(f.sent), int64(maxGrowth)
	for _, name := range growing {
		from, begun := sent[name]
		if n := min(sizes[name]-from, room); n > 0 || n == 0 && !begun {
			data, err := readAt(f.dir.Path(name), from, n)
			if err != nil {
				return nil, err
			}
			piece, sent[name], room = append(piece, member{fmt.Sprintf("%s@%d", name, from), data}), from+n, room-n
		}
	}
	whole := slices.Clone(collected)
	if f.ended.Load() {
		whole = append(whole, joblog.AnnotationsFile, joblog.NewsFile)
	}
	for _, name := range whole {
		if _, done := sent[name]; done {
			continue
		}
		size, err := sizeOf(f.dir.Path(name))
		m := member{name: string(name)}
		switch description := f.described(name); {
		case err != nil:
		case description != nil:
			m.name, m.data = m.name+elsewhere, description
		case size < 0 || size > maxPacked && slices.Contains(collected, name):
			continue
		default:
			m.data, err = readAt(f.dir.Path(name), 0, size)
		}
		if err != nil {
			return nil, err
		}
		piece, sent[name] = append(piece, m), size
	}
	f.sent = sent
	return piece, nil
}

// sendLarge puts large collected files where the sealed record will have them, so that they are sent only once.
func (f *follower) sendLarge(ctx context.Context) (there bool, _ error) {
	release, err := take(ctx, f.largeTurn)
	if err != nil {
		return false, err
	}
	defer release()
	for _, name := range collected {
		size, err := sizeOf(f.dir.Path(name))
		if err != nil {
			return false, err
		} else if size <= maxPacked {
			continue
		}
		if there = true; f.described(name) != nil {
			continue
		}
		file, err := measure(ctx, f.dir, name)
		if err == nil {
			err = f.putFile(ctx, f.id, f.dir, file)
		}
		if err != nil {
			return false, err
		}
		description, err := json.Marshal(file)
		if err != nil {
			return false, err
		}
		f.largeMu.Lock()
		f.large[name] = description
		f.largeMu.Unlock()
	}
	return there, nil
}

func (f *follower) described(name record.Name) []byte {
	f.largeMu.Lock()
	defer f.largeMu.Unlock()
	return f.large[name]
}
