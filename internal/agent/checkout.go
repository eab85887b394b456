package agent

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// checkOut makes the workspace a shallow clone of one commit, from the pack that the host sends.
func (a *agent) checkOut(o guest.Objects, pack io.Reader) error {
	// Writing the few files of an empty repository saves starting git for it.
	config := "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n"
	if len(o.Commit) == 64 {
		config = "[core]\n\trepositoryformatversion = 1\n\tfilemode = true\n[extensions]\n\tobjectformat = sha256\n"
	}
	gitDir := guest.Workspace + "/.git/"
	err := errors.Join(
		os.MkdirAll(gitDir+"objects/pack", 0o755), os.MkdirAll(gitDir+"refs/heads", 0o755), os.MkdirAll(gitDir+"hooks", 0o755),
		os.WriteFile(gitDir+"config", []byte(config), 0o644),
		os.WriteFile(gitDir+"HEAD", []byte(o.Commit+"\n"), 0o644),
		os.WriteFile(gitDir+"shallow", []byte(o.Commit+"\n"), 0o644),
		// Steps may run as different users, and git distrusts a checkout that is another's.
		appendFile("/etc/gitconfig", "\n[safe]\n\tdirectory = "+guest.Workspace+"\n"),
	)
	if err != nil {
		return err
	}
	stdin, feed, err := os.Pipe()
	if err != nil {
		return err
	}
	fed := make(chan struct{})
	go func() {
		defer close(fed)
		_, _ = io.Copy(feed, pack)
		_ = feed.Close()
	}()
	err = a.git(stdin, "index-pack", "--stdin")
	_ = stdin.Close()
	<-fed
	switch {
	case err != nil:
		return err
	case o.IndexOnly:
		return a.git(nil, "read-tree", "HEAD")
	default:
		return a.git(nil, "read-tree", "--reset", "-u", "HEAD")
	}
}

func (a *agent) git(stdin *os.File, args ...string) error {
	var stderr bytes.Buffer
	code, err := a.execute(command{argv: append([]string{"git"}, args...), stdin: stdin}, io.Discard, &stderr)
	if err == nil && code != 0 {
		err = fmt.Errorf("git %s: %s", args[0], text.Tail(stderr.String(), 2048))
	}
	return err
}

func appendFile(path, content string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	return errors.Join(err, f.Close())
}

// unpack writes the host's archive of a working copy into the workspace.
func unpack(archive io.Reader) error {
	root, err := os.OpenRoot(guest.Workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	for r := tar.NewReader(archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = root.MkdirAll(filepath.Dir(h.Name), 0o755)
		}
		if err == nil {
			err = unpackEntry(root, h, r)
		}
		if err != nil {
			return err
		}
	}
}

func unpackEntry(root *os.Root, h *tar.Header, content io.Reader) error {
	if h.Typeflag == tar.TypeSymlink {
		return root.Symlink(h.Linkname, h.Name)
	}
	f, err := root.OpenFile(h.Name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, h.FileInfo().Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	return errors.Join(err, f.Close(), root.Chtimes(h.Name, h.ModTime, h.ModTime))
}
