// Package jobfile reads .firebreak.yml.
//
// A job has two halves that come from different commits: its Work is whatever
// the pull request says, and its Rights are what the default branch grants.
package jobfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// The names that a job file may have, at the root of a repository.
const (
	Name    = ".firebreak.yml"
	AltName = ".firebreak.yaml"
)

// File is a parsed job file.
type File struct {
	// Jobs has one Job for each cell of a matrix. Each comes after all that it needs.
	Jobs     []Job
	Warnings []yamlfile.Problem
	// Digest is the SHA-256 of the file's bytes, in hex.
	Digest string
}

// Job is one entry under "jobs", or one cell of its matrix.
type Job struct {
	Key string
	// Name names the Check: the Key, or for a cell "Key (v1, v2)". It is unique in the file.
	Name string
	// Needs holds keys, and stands for all their cells.
	Needs  []string
	On     On
	Work   Work
	Rights Rights
}

// Work is what a job does. It grants nothing.
type Work struct {
	Env      map[string]string `json:"env,omitempty"`
	User     string            `json:"user,omitempty"`
	Steps    []Step            `json:"steps"`
	Checkout Checkout          `json:"checkout,omitzero"`
	// Artifacts and JUnit are patterns of paths in the workspace, collected after the last step.
	Artifacts []string `json:"artifacts,omitempty"`
	JUnit     []string `json:"junit,omitempty"`
	// Cache lists folders: absolute, relative to the workspace, or under ~/. Only those that the default branch lists are cached.
	Cache []string `json:"cache,omitempty"`
	// Services are containers in the job's VM, which it pulls under its own egress.
	Services []guest.Service `json:"services,omitempty"`
}

// AllHistory is the Depth that leaves no commit out.
const AllHistory = -1

// Checkout says what the workspace holds before the first step.
type Checkout struct {
	// Merge checks out a pull request as merged into its base. Other events have nothing to merge.
	Merge bool `json:"merge,omitempty"`
	// Depth is how many commits of history there are. Zero is the same as one.
	Depth      int  `json:"depth,omitempty"`
	Submodules bool `json:"submodules,omitempty"`
	LFS        bool `json:"lfs,omitempty"`
}

// When says whether a step runs after an earlier one has failed.
type When string

// By default a step runs only while none has failed.
const (
	OnSuccess When = ""
	OnFailure When = "failure"
	Always    When = "always"
)

// Step is one command: a shell script in Run, or a program and its arguments in Argv.
type Step struct {
	Name string            `json:"name"`
	Run  string            `json:"run,omitempty"`
	Argv []string          `json:"argv,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
	User string            `json:"user,omitempty"`
	When When              `json:"when,omitempty"`
	// Dir is relative to the workspace, or absolute in the guest.
	Dir string `json:"dir,omitempty"`
	// Timeout, if set, fails this step alone. The job's own limit holds as well.
	Timeout time.Duration `json:"timeout_ns,omitempty"`
	// Offline cuts the network before this step, for the rest of the job.
	Offline bool `json:"offline,omitempty"`
}

// Rights is everything that grants a job something. A zero field asks for the default.
type Rights struct {
	Image   string        `json:"image"`
	CPUs    int           `json:"cpus"`
	Memory  units.Size    `json:"memory"`
	Disk    units.Size    `json:"disk"`
	Timeout time.Duration `json:"timeout_ns"`
	Placement
	Network
}

// Network is a job's "egress". It has no defaults, but for the operator's limits on uploads.
type Network struct {
	// Egress has the rules that pass traffic through unread.
	Egress   policy.Policy   `json:"egress,omitempty"`
	Requests policy.Requests `json:"requests,omitempty"`
	// Presets meet the ceiling only when the job starts, as their addresses can come from its image.
	Presets []preset.Want `json:"presets,omitempty"`
	// Upload bounds the bytes that the job sends in all, and UploadPerHost those to any one name.
	Upload        units.Size `json:"upload,omitempty"`
	UploadPerHost units.Size `json:"upload_per_host,omitempty"`
	// FailOnDenied ends the job at its first denial.
	FailOnDenied bool `json:"fail_on_denied,omitempty"`
	// Trial has those of Egress that a run has only for learning. A host that a registry links to is inspected under them. No job file sets it.
	Trial policy.Policy `json:"-"`
}

// Limits bounds a job file.
type Limits struct {
	Size units.Size
	Jobs int
}

// Job returns the job with this Name.
func (f *File) Job(name string) (Job, bool) {
	for _, j := range f.Jobs {
		if j.Name == name {
			return j, true
		}
	}
	return Job{}, false
}

// Cells returns the jobs that one key expands to.
func (f *File) Cells(key string) []Job {
	var cells []Job
	for _, j := range f.Jobs {
		if j.Key == key {
			cells = append(cells, j)
		}
	}
	return cells
}

// Reader returns at most limit bytes of a file at a repository's root, or fs.ErrNotExist.
type Reader func(name string, limit units.Size) ([]byte, error)

// ErrNotRegular is what a Reader returns for a symbolic link or a folder.
var ErrNotRegular = errors.New("not a regular file")

// Find reads a repository's job file under either name. With neither, the
// error is fs.ErrNotExist; for a mistake in the file it is yamlfile.Problems.
func Find(read Reader, limits Limits) (*File, error) {
	var found string
	var data []byte
	for _, name := range []string{Name, AltName} {
		content, err := read(name, limits.Size+1)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, ErrNotRegular):
			return nil, wholeFile(name, "this is a link or a folder; replace it with the file itself")
		case err != nil:
			return nil, fmt.Errorf("read %s: %w", name, err)
		case found != "":
			return nil, wholeFile(name, "there is also a "+found+"; keep one of the two")
		default:
			found, data = name, content
		}
	}
	if found == "" {
		return nil, fs.ErrNotExist
	}
	return Parse(found, data, limits)
}

// Dir reads from a folder. It follows no link: the folder may be a stranger's
// checkout, and error messages quote the file.
func Dir(dir string) Reader {
	return func(name string, limit units.Size) ([]byte, error) {
		path := filepath.Join(dir, name)
		if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
			return nil, ErrNotRegular
		}
		return ReadFile(path, limit)
	}
}

// ReadFile returns at most limit bytes of the file at path.
func ReadFile(path string, limit units.Size) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, int64(limit)))
}

func wholeFile(name, message string) error {
	return yamlfile.Problems{{File: name, Line: 1, Column: 1, Message: message}}
}
