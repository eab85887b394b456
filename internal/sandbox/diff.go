package sandbox

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/patch"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// savedPatch is the name among a record's artifacts.
const savedPatch = "sandbox.patch"

// checkedChanges is changes, if those may be a patch.
func (s *session) checkedChanges() ([]patch.Change, error) {
	changes, err := s.changes()
	if err != nil {
		return nil, err
	} else if err := patch.Check(changes, s.Copies.workspace.before()); err != nil {
		return nil, refusal{err}
	}
	return changes, nil
}

// changes returns what the guest says differs from the copy that it was given.
func (s *session) changes() ([]patch.Change, error) {
	limit, base := int64(s.settings.Transfer), s.Copies.workspace
	// Each file has a header, and is padded.
	archive, err := s.exchange(guest.Request{Changes: &guest.Changes{Limit: limit}}, base.writeOriginals, 4*limit+int64(units.MiB))
	if err != nil {
		return nil, err
	}
	return base.changesIn(archive, s.settings.Transfer)
}

// changesIn believes the guest only in what a file has become. What it was is the host's own knowledge.
func (c *folderCopy) changesIn(archive []byte, limit units.Size) (changes []patch.Change, _ error) {
	room := int64(limit)
	for r := tar.NewReader(bytes.NewReader(archive)); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, fmt.Errorf("the VM's list of changes is malformed: %w", err)
		}
		// The size that a header claims may be any, and need not have been sent. A patch has each name four times, in up to four times its bytes.
		if room -= min(max(h.Size, 0), room+1) + int64(256+16*len(h.Name)+len(h.Linkname)) + c.files[h.Name].size; room < 0 {
			return nil, fmt.Errorf("with %.200q the changed files, before and after, are over %s (sandbox.transfer)", h.Name, limit)
		}
		change := patch.Change{Path: h.Name}
		if change.Old, err = c.version(h.Name); err != nil {
			return nil, err
		} else if change.New, err = versionIn(h, r); err != nil {
			return nil, fmt.Errorf("the VM's list of changes is malformed: %w", err)
		}
		if change.Old.Mode != change.New.Mode || !bytes.Equal(change.Old.Data, change.New.Data) {
			changes = append(changes, change)
		}
	}
	slices.SortStableFunc(changes, func(a, b patch.Change) int { return strings.Compare(a.Path, b.Path) })
	return changes, nil
}

func modeOf(h *tar.Header) patch.Mode {
	switch {
	case h.Typeflag == tar.TypeSymlink:
		return patch.Symlink
	case h.Mode&0o100 != 0:
		return patch.Executable
	default:
		return patch.Regular
	}
}

func versionIn(h *tar.Header, content io.Reader) (patch.Version, error) {
	switch h.Typeflag {
	case guest.Deleted:
		return patch.Version{}, nil
	case tar.TypeSymlink:
		return patch.Version{Mode: patch.Symlink, Data: []byte(h.Linkname)}, nil
	case tar.TypeReg:
		data, err := io.ReadAll(content)
		return patch.Version{Mode: modeOf(h), Data: data}, err
	}
	return patch.Version{}, fmt.Errorf("%.200q is neither a file nor a link", h.Name)
}

func (s *session) diff() ([]byte, error) {
	return s.recordedPatch(s.checkedChanges)
}

func (s *session) recordedPatch(find func() ([]patch.Change, error)) ([]byte, error) {
	st, err := s.allow(event.Call{Tool: event.ToolDiff}, nil)
	if err != nil {
		return nil, err
	}
	changes, err := find()
	if err == nil && slices.ContainsFunc(changes, s.addsCredential) {
		changes, err = nil, refuse("%w: a file has one of the sandbox's credentials in it", patch.ErrRefused)
	}
	made := s.Copies.target().Format(changes)
	if err := st.endWith(made, err); err != nil {
		return nil, err
	}
	return made, nil
}

func (s *session) addsCredential(c patch.Change) bool {
	return s.vm.Masker.ContainsNew(c.Old.Data, c.New.Data)
}

// save keeps the patch for the record's artifacts, and returns what to add to the outcome.
// Nobody is there to mend a file that is refused, so that is left out.
func (s *session) save() string {
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	var without string
	made, err := s.recordedPatch(func() ([]patch.Change, error) {
		all, err := s.changes()
		kept, faults := patch.Sift(all, s.Copies.workspace.before())
		if len(faults) > 0 {
			without = fmt.Sprintf("; %d of its changes were refused and left out, the first as %s", len(faults), s.secrets.Redact(faults[0].String()))
		}
		return kept, err
	})
	if limit := s.Host.Config.Limits.Artifacts; err == nil && units.Size(len(made)) > limit {
		err = fmt.Errorf("the patch is over %s (limits.artifacts)", limit)
	}
	if err != nil {
		return "; its changes could not be saved: " + s.secrets.Redact(err.Error())
	} else if len(made) == 0 {
		return without
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	_ = w.WriteHeader(&tar.Header{Name: savedPatch, Mode: 0o644, Size: int64(len(made)), ModTime: time.Now()})
	_, _ = w.Write(made)
	_ = w.Close()
	s.saved = archive.Bytes()
	return "; its changes are in the record's artifacts, as " + savedPatch + without
}
