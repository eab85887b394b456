package sandbox

import (
	"archive/tar"
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/patch"
	"github.com/firebreak-ci/firebreak/internal/secrets"
	"github.com/firebreak-ci/firebreak/internal/source"
)

// Wanted is what of the host a sandbox is to have.
type Wanted struct {
	Checkout *source.Checkout
	// Mounts are each DIR or DIR:NAME.
	Mounts []string
	// AllowSecrets has the files and folders that are to be copied although they look like secrets.
	AllowSecrets []string
	Credentials  []string
}

// Copies are those folders at one moment. What has been looked through for secrets is what the VM gets, and what a patch starts from.
type Copies struct {
	checkout  *source.Checkout
	committed map[string]source.Committed
	workspace *folderCopy
	mounts    map[string]*folderCopy
	insisted  []string
	finder    secrets.Finder
}

// Copy refuses folders that hold secrets.
func Copy(ctx context.Context, c *config.Config, w Wanted) (_ *Copies, err error) {
	copies := &Copies{checkout: w.Checkout, mounts: map[string]*folderCopy{}}
	defer func() {
		if err != nil {
			copies.Close()
		}
	}()
	search, err := newSearch(c, w)
	if err != nil {
		return nil, err
	}
	if copies.committed, err = w.Checkout.Tree(ctx); err != nil {
		return nil, err
	} else if copies.workspace, err = copyFolder(ctx, c.WorkerDir(), w.Checkout, search); err != nil {
		return nil, err
	}
	for name, entry := range copies.committed {
		if f, copied := copies.workspace.files[name]; patch.Mode(entry.Mode) != patch.Symlink && (!copied || f.mode == patch.Symlink) { // the VM gets the commit too
			search.look(filepath.Join(w.Checkout.Dir(), name), nil)
		}
	}
	for _, mount := range w.Mounts {
		if err := copies.addMount(ctx, c, mount, search); err != nil {
			return nil, fmt.Errorf("--mount %s: %w", mount, err)
		}
	}
	copies.insisted, copies.finder, err = search.end()
	return copies, err
}

func (c *Copies) addMount(ctx context.Context, settings *config.Config, mount string, search *search) error {
	dir, name := mount, ""
	if at := strings.LastIndexByte(mount, ':'); at >= 0 {
		if _, err := os.Stat(mount); err != nil {
			dir, name = mount[:at], strings.TrimPrefix(mount[at+1:], guest.MountDir+"/")
		}
	}
	folder, err := source.OpenFolder(dir, settings.Limits.Source)
	if err != nil {
		return err
	}
	if full, err := filepath.Abs(dir); err == nil && name == "" {
		name = filepath.Base(full)
	}
	if !filepath.IsLocal(name) || name == "." || strings.Contains(name, "/") {
		return fmt.Errorf("%q is no name for a folder in %s; write DIR or DIR:NAME", name, guest.MountDir)
	} else if c.mounts[name] != nil {
		return fmt.Errorf("another mount is %s/%s already; name this one, as in %s:NAME", guest.MountDir, name, dir)
	}
	copied, err := copyFolder(ctx, settings.WorkerDir(), folder, search)
	if err == nil {
		c.mounts[name] = copied
	}
	return err
}

// Close frees the disk.
func (c *Copies) Close() {
	for _, folder := range append(slices.Collect(maps.Values(c.mounts)), c.workspace) {
		if folder != nil {
			_ = folder.archive.Close()
		}
	}
}

func (c *Copies) describe() *event.Sandbox {
	described := &event.Sandbox{Actor: ledger.LocalActor(), Directory: c.checkout.Dir(), Secrets: c.insisted}
	for _, name := range slices.Sorted(maps.Keys(c.mounts)) {
		described.Mounts = append(described.Mounts, event.Mount{Directory: c.mounts[name].dir, At: guest.MountDir + "/" + name})
	}
	return described
}

func (c *Copies) target() patch.Target {
	return patch.Target{Prefix: c.checkout.Prefix, SHA256: c.checkout.SHA256}
}

func (c *Copies) source() machine.Source {
	s := machine.Source{Files: func(_ context.Context, w io.Writer) error { return c.workspace.writeTo(w) }}
	if c.checkout.Commit != "" {
		s.Commit, s.Pack = c.checkout.Commit, c.checkout.Pack
	}
	return s
}

func (c *Copies) mountAll(ctx context.Context, vm *machine.Machine) error {
	for name, folder := range c.mounts {
		if err := vm.Exchange(ctx, guest.Request{Mount: name}, folder.writeTo, io.Discard); err != nil {
			return event.Stop{Outcome: machine.Fault(event.CauseSource, fmt.Errorf("copy %s: %w", folder.dir, err))}
		}
		_ = folder.archive.Close()
	}
	return nil
}

// folderCopy is a tar archive in a file that has no name, and so goes with this process.
type folderCopy struct {
	dir     string
	archive *os.File
	files   map[string]copiedFile
}

type copiedFile struct {
	mode     patch.Mode
	sum      [sha256.Size]byte
	at, size int64
	target   string
}

func copyFolder(ctx context.Context, scratch string, folder *source.Checkout, search *search) (_ *folderCopy, err error) {
	c := &folderCopy{dir: folder.Dir(), files: map[string]copiedFile{}}
	if err := os.MkdirAll(scratch, 0o700); err != nil {
		return nil, err
	} else if c.archive, err = os.CreateTemp(scratch, "copy-"); err != nil {
		return nil, err
	}
	w := bufio.NewWriterSize(c.archive, 1<<20)
	if err = errors.Join(os.Remove(c.archive.Name()), folder.Files(ctx, w), w.Flush()); err == nil {
		err = c.index(ctx, search)
	}
	if err != nil {
		return nil, errors.Join(err, c.archive.Close())
	}
	return c, nil
}

func (c *folderCopy) index(ctx context.Context, search *search) error {
	in, head := c.reader(), make([]byte, secrets.HeadSize)
	for r := tar.NewReader(in); ctx.Err() == nil; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		f := copiedFile{mode: modeOf(h), size: h.Size, target: h.Linkname}
		f.at, _ = in.Seek(0, io.SeekCurrent)
		path, sum := filepath.Join(c.dir, h.Name), sha256.New()
		sum.Write([]byte(h.Linkname))
		content := io.TeeReader(r, io.MultiWriter(sum, search.watch(path)))
		n, err := io.ReadFull(content, head[:min(h.Size, secrets.HeadSize)])
		if err == nil {
			_, err = io.Copy(io.Discard, content)
		}
		if err != nil {
			return err
		}
		if f.sum = [sha256.Size]byte(sum.Sum(nil)); f.mode != patch.Symlink { // a link brings nothing of its target
			search.look(path, head[:n])
		}
		c.files[h.Name] = f
	}
	return context.Cause(ctx)
}

func (c *folderCopy) reader() *io.SectionReader { return io.NewSectionReader(c.archive, 0, 1<<62) }

func (c *folderCopy) writeTo(w io.Writer) error {
	_, err := io.Copy(w, c.reader())
	return err
}

func (c *folderCopy) writeOriginals(w io.Writer) error {
	originals := make([]guest.Original, 0, len(c.files))
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		originals = append(originals, guest.Original{Path: name, Mode: uint32(c.files[name].mode), Sum: c.files[name].sum})
	}
	return guest.WriteOriginals(w, originals)
}

func (c *folderCopy) before() patch.Before {
	before := make(patch.Before, len(c.files))
	for name, f := range c.files {
		before[name] = f.target
	}
	return before
}

// version returns the zero Version for a file that was not there.
func (c *folderCopy) version(name string) (patch.Version, error) {
	f := c.files[name]
	if f.size == 0 {
		return patch.Version{Mode: f.mode, Data: []byte(f.target)}, nil
	}
	data := make([]byte, f.size)
	_, err := c.archive.ReadAt(data, f.at)
	return patch.Version{Mode: f.mode, Data: data}, err
}
