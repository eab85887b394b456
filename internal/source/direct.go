package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// maxShallow bounds what is read of the list of commits whose parents a mirror lacks, at about 400,000.
const maxShallow = 16 * units.MiB

// errFirstFetch has git fill a mirror that holds nothing yet.
var errFirstFetch = errors.New("the mirror is empty")

// Tips asks in one request which commit each of these full refs points to. One that does not exist is at "".
// It returns nil if that cannot be had, and FetchRef will then do it, or say why not.
func (m Mirror) Tips(ctx context.Context, from Remote, refs ...string) (tips map[string]string) {
	arguments := []string{"peel"}
	for _, ref := range refs {
		if !isRef(ref) {
			return nil
		}
		arguments = append(arguments, "ref-prefix "+ref)
	}
	_ = m.ask(ctx, from, "ls-refs", arguments, func(p *packets) (err error) {
		tips, err = p.refs(refs)
		return err
	})
	return tips
}

// fetchDirectly does what "git fetch" would for one commit. It runs under the mirror's lock.
func (m Mirror) fetchDirectly(ctx context.Context, from Remote, commit string, into Slot) error {
	if !m.exists("/objects/pack") {
		return errFirstFetch
	}
	// A slot is moved last, so its commit is here with all its files.
	var held []string
	var there bool
	err := m.read(ctx, func(r *reader) error {
		tips, err := r.get(slotRefs...)
		for i, tip := range tips {
			if tip.kind == commitType && !slices.Contains(held, tip.id) {
				held = append(held, tip.id)
			}
			there = there || (slotRefs[i] == into.Ref() && tip.kind == commitType && tip.id == commit)
		}
		return err
	})
	if err != nil || there {
		return err
	} else if len(held) == 0 {
		return errFirstFetch
	}
	root, err := os.OpenRoot(m.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if !slices.Contains(held, commit) {
		if err := m.download(ctx, root, from, commit, held); err != nil {
			return err
		}
	}
	return m.replace(root, into.Ref(), commit+"\n")
}

func (m Mirror) download(ctx context.Context, root *os.Root, from Remote, commit string, held []string) (err error) {
	// The server must not take it that the mirror has parents that it lacks.
	arguments, cutAt, whole := []string{"thin-pack", "ofs-delta", "no-progress", "want " + commit}, held, m.exists(wholeHistory)
	if !whole {
		arguments = append(arguments, "deepen 1")
	} else if cutAt, err = readShallow(root); err != nil {
		return err
	}
	for _, id := range cutAt {
		arguments = append(arguments, "shallow "+id)
	}
	for _, id := range held {
		arguments = append(arguments, "have "+id)
	}
	shallow, err := m.receive(ctx, from, commit, append(arguments, "done"))
	if err != nil {
		return err
	}
	if err := m.read(ctx, func(r *reader) error { _, err := r.one(commit, commitType); return err }); err != nil {
		return err
	}
	if shallow && whole {
		return errors.New("the server lacks the commit's history")
	} else if shallow {
		return m.addShallow(root, commit)
	}
	return nil
}

// addShallow appends, so that its time does not grow with the list. Git takes any order, and repeats.
func (m Mirror) addShallow(root *os.Root, commit string) error {
	f, size, err := openShallow(root, os.O_WRONLY|os.O_APPEND)
	if errors.Is(err, fs.ErrNotExist) {
		return m.replace(root, "shallow", commit+"\n")
	} else if err != nil {
		return err
	}
	if _, err = f.WriteString(commit + "\n"); err != nil {
		_ = f.Truncate(int64(size)) // git refuses a list with half a line
	}
	// After a power cut, a slot must not name a commit whose parents are neither there nor known to be left out.
	return errors.Join(err, f.Sync(), f.Close())
}

// receive has git take the pack as it arrives.
func (m Mirror) receive(ctx context.Context, from Remote, commit string, arguments []string) (shallow bool, err error) {
	room, err := m.room()
	if err != nil {
		return false, err
	}
	git, err := m.take(indexing, m.maxFile(room))
	if err != nil {
		return false, err
	}
	defer context.AfterFunc(ctx, git.kill)()
	err = m.ask(ctx, from, "fetch", arguments, func(p *packets) (err error) {
		shallow, err = p.pack(commit, &limitWriter{w: git.in, limit: m.Limit})
		return err
	})
	if err == nil {
		// Git names the pack once it is on the disk and in its place. Taking down git's namespaces need not be waited for.
		_ = git.in.Close()
		if line, _ := git.out.ReadSlice('\n'); strings.HasPrefix(string(line), "pack\t") {
			m.standby.running.Go(func() { _ = git.stop() })
			return shallow, nil
		}
		err = cmp.Or(git.wait(), errProtocol)
	}
	_ = git.stop()
	return false, cmp.Or(m.outOfRoom(room, err), err)
}

// openShallow opens the list of the commits whose parents the mirror lacks. Git could have put anything in its place.
func openShallow(root *os.Root, flags int) (*os.File, units.Size, error) {
	f, err := root.OpenFile("shallow", flags|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		_ = f.Close()
		return nil, 0, cmp.Or(err, fmt.Errorf("%s is no regular file", f.Name()))
	}
	return f, units.Size(info.Size()), nil
}

// readShallow returns that list, sorted.
func readShallow(root *os.Root) ([]string, error) {
	f, size, err := openShallow(root, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	if size > maxShallow {
		return nil, fmt.Errorf("%s is too large", f.Name())
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, err
	}
	var ids []string
	for line := range strings.Lines(string(data)) {
		id := strings.TrimSuffix(line, "\n")
		if !isID(id) {
			return nil, fmt.Errorf("%s is damaged", f.Name())
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// replace writes a file of the mirror as git does. It follows no link out of the mirror, and opens nothing that is there already.
func (m Mirror) replace(root *os.Root, name, content string) error {
	lock := name + ".lock"
	f, err := root.OpenFile(lock, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	if _, err = f.WriteString(content); err == nil && os.Geteuid() == 0 {
		err = f.Chown(m.UID, m.UID)
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = root.Rename(lock, name)
	}
	if err != nil {
		_ = root.Remove(lock)
	}
	return err
}
