package source

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Each fetch leaves a pack, and each git opens them all. So small ones are merged, which drops no object.
const (
	maxSmallPacks = 32
	// maxMerge bounds the packs of one merge, for which a fetch may have to wait.
	maxMerge  = 8 * units.MiB
	mergeTime = time.Minute
)

type packFile struct {
	name string // without its ending
	size units.Size
}

// tidy runs under the mirror's lock.
func (m Mirror) tidy(ctx context.Context, room units.Size) error {
	root, err := os.OpenRoot(m.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	merged := toMerge(smallPacks(root))
	if len(merged) == 0 || room < 2*maxMerge {
		return nil
	}
	var names strings.Builder
	for _, p := range merged {
		names.WriteString(p.name + ".pack\n")
	}
	ctx, cancel := context.WithTimeout(ctx, mergeTime)
	defer cancel()
	var made bytes.Buffer
	merge := call{
		args:  []string{"pack-objects", "--quiet", "--stdin-packs", "--window=0", "--delta-base-offset", "objects/pack/pack"},
		stdin: names.String(), maxFile: room, uncut: true,
	}
	if err := m.git(ctx, merge, &headKeeper{&made, 128}); err != nil {
		return err
	}
	// The new pack's name is on the disk before the old ones go.
	id := strings.TrimSpace(made.String())
	if !isID(id) {
		return fmt.Errorf("git pack-objects made %q", id)
	} else if err := syncFolder(root, "objects/pack"); err != nil {
		return err
	}
	for _, p := range merged {
		if p.name == "pack-"+id {
			continue
		}
		for _, ending := range []string{".idx", ".pack", ".rev", ".keep"} {
			_ = root.Remove("objects/pack/" + p.name + ending)
		}
	}
	m.standby.dismiss(func(p *process) bool { return p.dir == m.dir }) // they hold the old packs open
	edge, err := readShallow(root)
	if len(edge) == 0 {
		return err
	}
	// Git reads the list much faster when it is sorted.
	return m.replace(root, "shallow", strings.Join(edge, "\n")+"\n")
}

func syncFolder(root *os.Root, name string) error {
	f, err := root.Open(name + "/.")
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// smallPacks returns those that can be merged, smallest first.
func smallPacks(root *os.Root) (packs []packFile) {
	indexes, _ := fs.Glob(root.FS(), "objects/pack/pack-*.idx")
	if len(indexes) <= maxSmallPacks {
		return nil
	}
	for _, index := range indexes {
		id := strings.TrimSuffix(strings.TrimPrefix(index, "objects/pack/pack-"), ".idx")
		if info, err := root.Lstat("objects/pack/pack-" + id + ".pack"); err == nil && isID(id) && units.Size(info.Size()) <= maxMerge/2 {
			packs = append(packs, packFile{"pack-" + id, units.Size(info.Size())})
		}
	}
	slices.SortFunc(packs, func(a, b packFile) int { return cmp.Compare(a.size, b.size) })
	return packs
}

// toMerge leaves a pack alone until the smaller ones add up to it, so that an object is copied only a few times.
func toMerge(packs []packFile) []packFile {
	if len(packs) <= maxSmallPacks {
		return nil
	}
	var total units.Size
	for i, p := range packs {
		if total+p.size > maxMerge || (i >= maxSmallPacks/2 && p.size > total) {
			return packs[:i]
		}
		total += p.size
	}
	return packs
}
