package disk

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/smalldisk"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// folder is a shelf of plain files. One that a job is named after must stay.
func folder(kind Kind, dir string) Shelf {
	return Shelf{kind, dir, func(needs []Need) (items []Item, err error) {
		entries, err := os.ReadDir(dir)
		for _, e := range entries {
			path := filepath.Join(dir, e.Name())
			item := Item{Name: e.Name(), Bytes: Size(path), Used: must.Get(e.Info()).ModTime()}
			if !slices.Contains(needs, Need{Job: e.Name()}) {
				item.Remove = func(context.Context) (bool, error) { return true, os.Remove(path) }
			}
			items = append(items, item)
		}
		return items, err
	}}
}

// stock makes a file of 1 MiB for each letter, an hour apart and the first the oldest. They go into the folders in turn.
func stock(t *testing.T, letters string, dirs ...string) {
	for i, letter := range letters {
		path := must.Write(t, dirs[i%len(dirs)]+"/"+string(letter), strings.Repeat("x", 1<<20))
		must.Do(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Duration(i-len(letters))*time.Hour)))
	}
}

func fixed(budget units.Size) func(units.Size) units.Size {
	return func(units.Size) units.Size { return budget }
}

func collect(t *testing.T, c *Collector) (names string) {
	t.Helper()
	_, removed, err := c.Collect(t.Context())
	must.Do(t, err)
	for _, item := range removed {
		names += item.Name
	}
	return names
}

func TestTheLeastRecentlyUsedGoFirstWhateverTheirKind(t *testing.T) {
	mirrors, images := t.TempDir(), t.TempDir()
	stock(t, "abcdef", mirrors, images)
	c := &Collector{Shelves: []Shelf{folder(Mirrors, mirrors), folder(Images, images)}, Budget: fixed(6 * units.MiB)}
	must.Equal(t, "within the budget", collect(t, c), "")

	c.Budget, c.Needs = fixed(3*units.MiB), func(context.Context) ([]Need, error) { return []Need{{Job: "b"}}, nil }
	must.Equal(t, "measured", must.Get(c.Measure(t.Context())).Bytes, 6*units.MiB)
	must.Equal(t, "over it", collect(t, c), "acd")

	must.Do(t, os.Chtimes(mirrors+"/e", time.Time{}, time.Now().Add(-time.Minute)))
	c.Budget = fixed(0)
	u, removed, err := c.Collect(t.Context())
	must.Do(t, err)
	must.Equal(t, "removed beside one just used", len(removed), 1)
	must.Equal(t, "left", u.Bytes, 2*units.MiB)
	must.Equal(t, "images", u.Stores[1], Store{Images, 1, units.MiB, units.MiB})
}

func TestNothingGoesWhileWhatJobsNeedIsUnknown(t *testing.T) {
	dir := t.TempDir()
	stock(t, "a", dir)
	c := &Collector{Shelves: []Shelf{folder(Mirrors, dir)}, Budget: fixed(0), Needs: func(context.Context) ([]Need, error) { return nil, errors.New("no database") }}
	_, removed, err := c.Collect(t.Context())
	must.Fail(t, err, "no database")
	must.Equal(t, "removed", len(removed), 0)
}

func TestAShortDisk(t *testing.T) {
	dir := smalldisk.Mount(t, 10*units.MiB)
	if dir == "" {
		return
	}
	elsewhere := t.TempDir()
	stock(t, "abcdefghijkl", elsewhere, dir+"/caches")
	c := &Collector{Shelves: []Shelf{folder(Images, elsewhere), folder(Caches, dir+"/caches")}, Budget: fixed(units.GiB)}
	with := func(f Floor) string {
		c.Floors = []Floor{f}
		return collect(t, c)
	}
	must.Equal(t, "for 1 MiB more, only from that disk", with(Floor{Dir: dir + "/not/yet", Free: 5 * units.MiB}), "b")
	must.Equal(t, "for a record that could never fit", with(Floor{Dir: dir, Free: 11 * units.MiB, Whole: true}), "")
	must.Equal(t, "for a VM that could never fit", with(Floor{Dir: dir + "/vms", Free: 11 * units.MiB, ForVM: true}), "")
	drive := must.Write(t, dir+"/vms/1/scratch", strings.Repeat("x", 4<<20))
	must.Equal(t, "for a VM that only waits for another", with(Floor{Dir: dir + "/vms", Free: 5 * units.MiB, ForVM: true}), "")
	must.Equal(t, "for a larger one", with(Floor{Dir: dir + "/vms", Free: 6 * units.MiB, ForVM: true}), "d")
	must.Do(t, os.Remove(drive))

	// The daemon does not wait for its next round.
	logger, rounds := logrus.New(), make(chan Usage, 1000)
	logger.SetOutput(io.Discard)
	c.Floors = []Floor{{Dir: dir, Free: 2 * units.MiB}}
	ctx, stop := context.WithCancel(t.Context())
	var keeping sync.WaitGroup
	keeping.Go(func() { c.keep(ctx, logrus.NewEntry(logger), func(u Usage) { rounds <- u }, 10*time.Millisecond) })
	defer keeping.Wait()
	defer stop()
	must.Equal(t, "caches at first", (<-rounds).Stores[1].Items, 4)
	must.Write(t, dir+"/something else", strings.Repeat("x", 6<<20))
	must.Eventually(t, "room", func() bool { return must.Get(SpaceOf(dir)).Free >= 2*units.MiB })
}

func TestAShareIsOfEachFileSystemOnce(t *testing.T) {
	dir := t.TempDir()
	c := &Collector{Shelves: []Shelf{folder(Mirrors, dir), folder(Images, dir)}, Budget: func(disk units.Size) units.Size { return disk }}
	must.Equal(t, "the budget", must.Get(c.Measure(t.Context())).Budget, must.Get(SpaceOf(dir)).Size)
}

func TestHold(t *testing.T) {
	dir := t.TempDir()
	first, second := Hold(dir, 7), Hold(dir, 7)
	must.Equal(t, "its neighbour", Held(dir, 8), false)
	first()
	must.Equal(t, "with one holder left", Held(dir, 7), true)
	second()
	must.Equal(t, "with none", Held(dir, 7), false)
}
