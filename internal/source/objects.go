package source

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Git finds, inflates and joins objects under its own uid. This process looks only at a commit's first line
// and at a tree's entries, within a budget. Whatever is larger or odd is left to a git command of its own.

const (
	// readBudget bounds the bytes of all the objects in one conversation with git.
	readBudget = 512 * units.KiB
	// askAtOnce keeps a question within the smallest pipe, so that asking never waits for answers to be read.
	askAtOnce = 60
)

var (
	errOverBudget = errors.New("the objects are too large to hold")
	errOddObject  = errors.New("an object is missing or malformed")
)

type objectType string

const (
	commitType objectType = "commit"
	treeType   objectType = "tree"
	blobType   objectType = "blob"
)

// object has no type if it is missing.
type object struct {
	id   string
	kind objectType
	data []byte
}

// reader is one conversation with "git cat-file --batch".
type reader struct {
	git  *process
	left units.Size
	// midAnswer says that git has more to say, and so is of no use to the next reader.
	midAnswer bool
}

func (m Mirror) read(ctx context.Context, use func(*reader) error) error {
	defer m.hold()()
	git, err := m.take(reading, 0)
	if err != nil {
		return err
	}
	r, spare := &reader{git: git, left: readBudget}, context.AfterFunc(ctx, git.kill)
	if err = use(r); spare() && !r.midAnswer {
		m.standby.park(git)
	} else {
		_ = git.stop()
	}
	return err
}

// get takes ids, and the names of slots.
func (r *reader) get(names ...string) (objects []object, err error) {
	r.midAnswer = true
	for some := range slices.Chunk(names, askAtOnce) {
		if _, err := io.WriteString(r.git.in, strings.Join(some, "\n")+"\n"); err != nil {
			return nil, err
		}
		for range some {
			o, err := readObject(r.git.out, &r.left)
			if err != nil {
				return nil, err
			}
			objects = append(objects, o)
		}
	}
	r.midAnswer = false
	return objects, nil
}

type lineReader interface {
	io.Reader
	ReadSlice(byte) ([]byte, error)
}

func readObject(from lineReader, budget *units.Size) (object, error) {
	line, err := from.ReadSlice('\n')
	if err != nil {
		return object{}, err
	}
	fields := strings.Fields(string(line))
	if len(fields) == 2 && fields[1] == "missing" {
		return object{}, nil
	} else if len(fields) != 3 || !isID(fields[0]) {
		return object{}, errOddObject
	}
	size, err := strconv.ParseUint(fields[2], 10, 62)
	if err != nil || units.Size(size) > *budget {
		return object{}, errOverBudget
	}
	*budget -= units.Size(size)
	data := make([]byte, size+1) // and a newline
	_, err = io.ReadFull(from, data)
	return object{fields[0], objectType(fields[1]), data[:size]}, err
}

func (r *reader) one(name string, kind objectType) (object, error) {
	objects, err := r.get(name)
	if err != nil {
		return object{}, err
	} else if objects[0].kind != kind {
		return object{}, errOddObject
	}
	return objects[0], nil
}

// root returns a commit and its tree.
func (r *reader) root(name string) (commit, tree object, err error) {
	if commit, err = r.one(name, commitType); err != nil {
		return commit, tree, err
	}
	line, _, _ := bytes.Cut(commit.data, []byte("\n"))
	id, ok := strings.CutPrefix(string(line), "tree ")
	if !ok || !isID(id) {
		return commit, tree, errOddObject
	}
	tree, err = r.one(id, treeType)
	return commit, tree, err
}

// The modes that git itself writes.
const (
	modeFile       = "100644"
	modeExecutable = "100755"
	modeLink       = "120000"
	modeFolder     = "40000"
	modeSubmodule  = "160000"
)

type entry struct{ mode, name, id string }

func (tree object) entries() (entries []entry, err error) {
	idSize := len(tree.id) / 2
	for rest := tree.data; len(rest) > 0; rest = rest[idSize:] {
		var head []byte
		head, rest, _ = bytes.Cut(rest, []byte{0})
		mode, name, _ := strings.Cut(string(head), " ")
		if len(rest) < idSize || name == "" || !slices.Contains([]string{modeFile, modeExecutable, modeLink, modeFolder, modeSubmodule}, mode) {
			return nil, errOddObject
		}
		entries = append(entries, entry{mode, name, hex.EncodeToString(rest[:idSize])})
	}
	return entries, nil
}

// Files reads files at the root of a commit, which is an id or a slot's Ref.
func (m Mirror) Files(ctx context.Context, commit string) jobfile.Reader {
	var root []entry
	return func(name string, limit units.Size) (content []byte, err error) {
		if !isID(commit) && !slices.Contains(slotRefs, commit) {
			return nil, fmt.Errorf("%q is not a commit's id", commit)
		}
		var verdict error
		err = m.read(ctx, func(r *reader) error {
			if root == nil {
				_, tree, err := r.root(commit)
				if err == nil {
					root, err = tree.entries()
				}
				if err != nil {
					return err
				}
			}
			switch i := slices.IndexFunc(root, func(e entry) bool { return e.name == name }); {
			case i < 0:
				verdict = fs.ErrNotExist
			case root[i].mode != modeFile && root[i].mode != modeExecutable:
				verdict = jobfile.ErrNotRegular
			default:
				blob, err := r.one(root[i].id, blobType)
				content = blob.data[:min(units.Size(len(blob.data)), limit)]
				return err
			}
			return nil
		})
		if err != nil {
			return m.fileByCommands(ctx, commit, name, limit)
		}
		return content, verdict
	}
}

func (m Mirror) fileByCommands(ctx context.Context, commit, name string, limit units.Size) ([]byte, error) {
	var entry, content bytes.Buffer
	if err := m.git(ctx, call{args: []string{"ls-tree", commit, "--", name}}, &headKeeper{&entry, 1024}); err != nil {
		return nil, err
	}
	fields := strings.Fields(entry.String()) // mode, type, id, name
	if len(fields) < 3 {
		return nil, fs.ErrNotExist
	} else if !strings.HasPrefix(fields[0], "100") {
		return nil, jobfile.ErrNotRegular
	}
	out := io.MultiWriter(&headKeeper{&content, int(limit)}, &limitWriter{w: io.Discard, limit: limit})
	if err := m.git(ctx, call{args: []string{"cat-file", "blob", fields[2]}}, out); err != nil && !errors.Is(err, ErrTooLarge) {
		return nil, err
	}
	return content.Bytes(), nil
}
