package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Checkout is a working copy on the host, as it is now: its tracked and unignored files.
type Checkout struct {
	// Commit and Branch are empty unless the folder is the root of a repository that has them.
	Commit, Branch string
	// Depth is as in Want.
	Depth int
	// Prefix leads to the folder from the root of the repository that it is in. SHA256 says that this names its objects so.
	Prefix string
	SHA256 bool

	dir   string
	limit units.Size
	files []string
	owner *syscall.Credential
	home  string
}

// OpenCheckout lists the files in dir, which need not be a repository.
func OpenCheckout(ctx context.Context, dir string, limit units.Size) (*Checkout, error) {
	c, err := locate(dir, limit)
	if err != nil {
		return nil, fmt.Errorf("%w; give -C the checkout to run", err)
	}

	top, err := c.output(ctx, c.dir, "rev-parse", "--show-toplevel")
	if err == nil {
		format, _ := c.output(ctx, c.dir, "rev-parse", "--show-object-format")
		c.Prefix, c.SHA256 = strings.TrimPrefix(c.dir+"/", top+"/"), format == "sha256"
	}
	switch {
	case err != nil && !strings.Contains(err.Error(), "not a git repository"):
		return nil, err
	case err != nil || (top != c.dir && c.ignored(ctx)):
		return c, c.listPlainFolder(ctx)
	case top == c.dir:
		c.Commit, _ = c.output(ctx, c.dir, "rev-parse", "--verify", "--quiet", "HEAD^{commit}")
		c.Branch, _ = c.output(ctx, c.dir, "symbolic-ref", "--quiet", "--short", "HEAD")
	}
	return c, c.list(ctx, "")
}

// OpenFolder lists all files in dir, ignored or not, but for those in any .git.
func OpenFolder(dir string, limit units.Size) (*Checkout, error) {
	c, err := locate(dir, limit)
	if err != nil {
		return nil, err
	} else if c.dir == "/" {
		return nil, errors.New("all of this host would be copied into the VM; name a folder on it")
	}
	return c, filepath.WalkDir(c.dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && d.Name() == ".git" {
			return fs.SkipDir
		} else if err == nil && !d.IsDir() {
			c.files = append(c.files, strings.TrimPrefix(path, c.dir+"/"))
		}
		return err
	})
}

func locate(dir string, limit units.Size) (c *Checkout, err error) {
	c = &Checkout{limit: limit}
	if c.dir, err = filepath.Abs(dir); err == nil {
		c.dir, err = filepath.EvalSymlinks(c.dir)
	}
	if info, statErr := os.Stat(c.dir); err != nil || statErr != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", dir)
	} else if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		c.actAs(stat)
	}
	return c, nil
}

// Dir returns the folder's full path, without links.
func (c *Checkout) Dir() string { return c.dir }

// Committed is an entry of a commit's tree.
type Committed struct {
	Mode uint32
	ID   string
}

// Tree returns the files of Commit by their paths, with submodules among them.
func (c *Checkout) Tree(ctx context.Context) (map[string]Committed, error) {
	if c.Commit == "" {
		return nil, nil
	}
	out, err := c.output(ctx, c.dir, "ls-tree", "-r", "-z", c.Commit)
	tree := map[string]Committed{}
	for line := range strings.SplitSeq(out, "\x00") {
		var entry Committed
		about, name, _ := strings.Cut(line, "\t")
		if _, bad := fmt.Sscanf(about, "%o %s %s", &entry.Mode, new(string), &entry.ID); bad == nil {
			tree[name] = entry
		}
	}
	return tree, err
}

// actAs makes git run as the folder's owner, with that user's own list of ignored files.
func (c *Checkout) actAs(folder *syscall.Stat_t) {
	c.home, _ = os.UserHomeDir()
	if os.Geteuid() != 0 || folder.Uid == 0 {
		return
	}
	c.owner, c.home = &syscall.Credential{Uid: folder.Uid, Gid: folder.Gid}, "/nonexistent"
	if u, err := user.LookupId(strconv.Itoa(int(folder.Uid))); err == nil {
		c.home = u.HomeDir
	}
}

func (c *Checkout) ignored(ctx context.Context) bool {
	_, err := c.output(ctx, c.dir, "check-ignore", "--quiet", c.dir)
	return err == nil
}

// listPlainFolder lends the folder an empty repository, so that its .gitignore files count.
func (c *Checkout) listPlainFolder(ctx context.Context) error {
	if c.dir == "/" || c.dir == c.home {
		return fmt.Errorf("%s is not a checkout, and all of it, keys included, would be copied into the VM; run this in a project's folder", c.dir)
	}
	empty, err := os.MkdirTemp("", "firebreak-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	if c.owner != nil {
		err = os.Chown(empty, int(c.owner.Uid), int(c.owner.Gid))
	}
	if err == nil {
		_, err = c.output(ctx, empty, "init", "--quiet", "--bare", "--template=")
	}
	if err != nil {
		return err
	}
	return c.list(ctx, "", "--git-dir="+empty, "--work-tree="+c.dir)
}

// list adds the files under sub, and those of the repositories nested in it.
func (c *Checkout) list(ctx context.Context, sub string, options ...string) error {
	out, err := c.output(ctx, filepath.Join(c.dir, sub), append(options, "ls-files", "-z", "--cached", "--others", "--exclude-standard")...)
	if err != nil {
		return err
	}
	names := strings.FieldsFunc(out, func(r rune) bool { return r == 0 })
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		name = filepath.Join(sub, name)
		if info, err := os.Lstat(filepath.Join(c.dir, name)); err != nil || !info.IsDir() {
			c.files = append(c.files, name)
		} else if _, err := os.Lstat(filepath.Join(c.dir, name, ".git")); err == nil && name != sub {
			if err := c.list(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// Pack writes the objects of Commit, with Depth commits of history.
func (c *Checkout) Pack(ctx context.Context, w io.Writer) error {
	git := history(func(stdin string, stdout io.Writer, args ...string) error {
		return c.git(ctx, c.dir, stdin, stdout, args...)
	})
	return git.pack(Want{Commit: c.Commit, Depth: c.Depth}, &limitWriter{w: w, limit: c.limit})
}

// Files writes a tar archive of the files. Links stay links, and nothing outside the folder is read.
func (c *Checkout) Files(_ context.Context, w io.Writer) error {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	archive := tar.NewWriter(&limitWriter{w: w, limit: c.limit})
	isDir := map[string]bool{".": true}
	for _, name := range c.files {
		if !underRealFolders(root, name, isDir) {
			continue
		}
		if err := addFile(archive, root, name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return archive.Close()
}

// underRealFolders is false for a tracked file whose folder has since been deleted, or replaced by a link.
func underRealFolders(root *os.Root, name string, known map[string]bool) bool {
	dir := filepath.Dir(name)
	if _, ok := known[dir]; !ok {
		info, err := root.Lstat(dir)
		known[dir] = underRealFolders(root, dir, known) && err == nil && info.IsDir()
	}
	return known[dir]
}

func addFile(archive *tar.Writer, root *os.Root, name string) error {
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if info.Mode().Type() == fs.ModeSymlink {
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = root.Readlink(name); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	}
	if !info.Mode().IsRegular() {
		return nil
	}
	f, err := root.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	header.Size = info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, f, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s changed while it was being copied; run again", name)
	}
	return err
}

func (c *Checkout) output(ctx context.Context, dir string, args ...string) (string, error) {
	var out strings.Builder
	err := c.git(ctx, dir, "", &out, args...)
	return strings.TrimSuffix(out.String(), "\n"), err
}

func (c *Checkout) git(ctx context.Context, dir, stdin string, stdout io.Writer, args ...string) error {
	cmd := exec.CommandContext(ctx, "git", slices.Concat(inert, args)...)
	cmd.Dir, cmd.Stdin = dir, strings.NewReader(stdin)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.home, "GIT_NO_LAZY_FETCH=1", "GIT_NO_REPLACE_OBJECTS=1", "GIT_ALLOW_PROTOCOL="}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: c.owner, Setpgid: true}
	return runGit(cmd, args[0], stdout, cmd.Run)
}
