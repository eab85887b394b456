package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/guest"
)

const maxPath = 4096

// inWorkspace returns a path relative to it. Links are for the guest to follow, which alone has the files.
func inWorkspace(name string) (string, error) {
	relative := name
	if rest, ok := strings.CutPrefix(name, guest.Workspace+"/"); ok {
		relative = strings.TrimLeft(rest, "/")
	}
	switch {
	case len(name) > maxPath || strings.ContainsRune(name, 0) || path.Clean(relative) == ".":
		return "", refuse("%.200q is not a file's name", name)
	case !filepath.IsLocal(relative):
		return "", refuse("%.200q is outside the workspace; give a path within %s", name, guest.Workspace)
	}
	return relative, nil
}

// receive takes the whole of a file, so that a client which breaks off leaves the old one as it was.
func (s *session) receive(c *client, inputs <-chan guest.Input) (content []byte, _ error) {
	for {
		select {
		case input := <-inputs:
			if content = append(content, input.Data...); input.End || int64(len(content)) > int64(s.settings.Transfer) {
				return content, nil
			}
		case <-c.left:
			return nil, io.ErrUnexpectedEOF
		}
	}
}

func (s *session) checkSize(size int) error {
	if int64(size) > int64(s.settings.Transfer) {
		return refuse("the file would be over %s (sandbox.transfer)", s.settings.Transfer)
	}
	return nil
}

func (s *session) get(relative string) ([]byte, error) {
	limit := int64(s.settings.Transfer)
	return s.exchange(guest.Request{File: &guest.File{Path: relative, Size: limit}}, nil, limit)
}

func (s *session) put(relative string, content []byte) error {
	_, err := s.exchange(guest.Request{File: &guest.File{Path: relative, Write: true, Size: int64(len(content))}}, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}, 0)
	return err
}

func (s *session) read(name string) ([]byte, error) {
	relative, refused := inWorkspace(name)
	st, err := s.allow(event.Call{Tool: event.ToolRead, Path: name}, refused)
	if err != nil {
		return nil, err
	}
	content, err := s.get(relative)
	if err := st.endWith(content, err); err != nil {
		return nil, err
	}
	if !s.vm.Masker.Empty() {
		content = []byte(s.vm.Masker.String(string(content)))
	}
	return content, nil
}

func (s *session) write(name string, content []byte) error {
	relative, refused := inWorkspace(name)
	st, err := s.allow(event.Call{Tool: event.ToolWrite, Path: name, Size: int64(len(content)), SHA256: sumOf(content)}, cmp.Or(refused, s.checkSize(len(content))))
	if err != nil {
		return err
	}
	return st.end(event.Returned{}, event.StepFinished{}, s.put(relative, content))
}

func (s *session) edit(e Edit) (replaced int, _ error) {
	relative, refused := inWorkspace(e.Path)
	st, err := s.allow(event.Call{Tool: event.ToolEdit, Path: e.Path}, refused)
	if err != nil {
		return 0, err
	}
	content, err := s.get(relative)
	if err == nil {
		content, replaced, err = e.apply(content, s.checkSize)
	}
	if err == nil {
		err = s.put(relative, content)
	}
	return replaced, st.endWith(content, err)
}

// apply gives both texts the line ends of a file that has CRLF, which a model does not see and so does not write.
func (e Edit) apply(content []byte, checkSize func(int) error) (_ []byte, replaced int, _ error) {
	from, to := []byte(e.Old), []byte(e.New)
	lf, crlf := []byte("\n"), []byte("\r\n")
	if lines := bytes.Count(content, lf); lines > 0 && lines == bytes.Count(content, crlf) && !strings.Contains(e.Old+e.New, "\r") {
		from, to = bytes.ReplaceAll(from, lf, crlf), bytes.ReplaceAll(to, lf, crlf)
	}
	switch replaced = bytes.Count(content, from); {
	case e.Old == "":
		return nil, 0, errors.New("the text to replace is empty; to make a file, write it")
	case replaced == 0:
		return nil, 0, fmt.Errorf("%s does not have the text to replace; read it again, and copy the text exactly", e.Path)
	case replaced > 1 && !e.All:
		return nil, 0, fmt.Errorf("%s has the text %d times; give more of what surrounds it, or replace all", e.Path, replaced)
	}
	if err := checkSize(len(content) + replaced*(len(to)-len(from))); err != nil {
		return nil, 0, err
	}
	return bytes.ReplaceAll(content, from, to), replaced, nil
}
