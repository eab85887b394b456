package annotate

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const (
	maxPath = 1024
	// maxPackageDepth is how many of an import path's last elements are tried as folders.
	maxPackageDepth = 8
)

// tree finds a commit's files by their paths, or by how those end. Each look-up returns "" for no file.
type tree struct {
	files func() []string
	// byEnd is sorted from the last byte to the first, on first use.
	byEnd []string
}

func compareFromEnd(a, b string) int {
	for i, j := len(a)-1, len(b)-1; i >= 0 && j >= 0; i, j = i-1, j-1 {
		if a[i] != b[j] {
			return cmp.Compare(a[i], b[j])
		}
	}
	return cmp.Compare(len(a), len(b))
}

// from returns the files from the first that could end in s.
func (t *tree) from(s string) []string {
	if t.files != nil {
		t.byEnd = slices.DeleteFunc(slices.Clone(t.files()), func(f string) bool {
			return len(f) > maxPath || strings.ContainsAny(f, "\t\n") || text.Plain(f) != f
		})
		slices.SortFunc(t.byEnd, compareFromEnd)
		t.byEnd, t.files = slices.Compact(t.byEnd), nil
	}
	i, _ := slices.BinarySearchFunc(t.byEnd, s, compareFromEnd)
	return t.byEnd[i:]
}

// exact finds a path that is relative to the workspace, or absolute within it.
func (t *tree) exact(name string) string {
	if len(name) > 2*maxPath {
		return ""
	}
	name = strings.TrimPrefix(path.Clean(name), guest.Workspace+"/")
	if files := t.from(name); len(files) > 0 && files[0] == name {
		return files[0]
	}
	return ""
}

// find is exact, but also takes a path that is relative to an unknown folder, if only one file ends so.
func (t *tree) find(name string) string {
	if file := t.exact(name); file != "" || path.IsAbs(name) || len(name) > maxPath {
		return file
	}
	end := "/" + path.Clean(name)
	files := t.from(end)
	if len(files) == 0 || !strings.HasSuffix(files[0], end) || (len(files) > 1 && strings.HasSuffix(files[1], end)) {
		return ""
	}
	return files[0]
}

// inPackage finds a file that Go names by its base name. The end of the package's import path is taken for its folder.
func (t *tree) inPackage(pkg, name string) string {
	if name = strings.TrimPrefix(name, "./"); strings.Contains(name, "/") {
		return t.find(name)
	}
	for depth := strings.Count(pkg, "/"); pkg != ""; depth-- {
		if depth < maxPackageDepth {
			if file := t.find(pkg + "/" + name); file != "" {
				return file
			}
		}
		_, pkg, _ = strings.Cut(pkg, "/")
	}
	if name == "testing.go" { // where Go's own library reports a data race
		return ""
	}
	return t.find(name)
}

// jobFile is where a remark with no place of its own goes.
func (t *tree) jobFile() place {
	return place{path: cmp.Or(t.exact(jobfile.Name), t.exact(jobfile.AltName))}
}
