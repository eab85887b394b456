package source

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/osthread"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/uplink"
	"github.com/firebreak-ci/firebreak/rootfs"
)

const (
	// mountPoint is where an unprivileged git sees its one mirror, in a private
	// mount namespace. The state folder itself stays closed to it.
	mountPoint = "/mnt"
	// wholeHistory ends the name of a mark beside a mirror, where git cannot write.
	wholeHistory = ".history"
	// gitMemory bounds git's heap, which a small pack of deltas could otherwise fill.
	gitMemory = 4 * units.GiB
	tokenUser = "x-access-token"
)

// Mirrors is a folder of bare repositories, which one process has to itself.
type Mirrors struct {
	Dir string
	// UID is who git runs as, if this process is root.
	UID int
	// AllowUnconfined lets git run under this process's own uid where the kernel cannot confine it.
	AllowUnconfined bool
	// Limit bounds one fetch and one pack. KeepFree is what a fetch must leave of the disk.
	Limit, KeepFree units.Size
	Uplink          uplink.Route
	// Warn, if set, is told of failures that only cost time.
	Warn func(error)

	// owner is set where root uses the mirrors of another user, as whom git then runs.
	owner *owner.User

	states  sync.Map // repository id to *state
	standby standby
	packs   sharedPacks

	connect      sync.Once
	transport    *http.Transport
	transportErr error
}

// state is what is kept in memory of one mirror.
type state struct {
	fetching   sync.Mutex
	tidyFailed time.Time
	// large says that a commit was too much for smallPack.
	large atomic.Bool
}

// MirrorsOf returns the daemon's mirrors.
func MirrorsOf(c *config.Config) *Mirrors {
	ms := &Mirrors{
		Dir: filepath.Join(c.StateDir, "mirrors"), UID: c.VM.FirstUID, AllowUnconfined: c.AllowUnconfinedGit,
		Limit: c.Limits.Source, KeepFree: c.Limits.FreeDisk, Uplink: c.Egress.Uplink(),
	}
	if u, other := owner.Of(c); other {
		ms.owner = &u
	}
	return ms
}

// Mirror is one repository's objects.
type Mirror struct {
	*Mirrors
	*state
	dir string
	id  int64
}

// Remote is where a mirror fetches from.
type Remote struct{ URL, Token string }

// Of returns the mirror of the repository with this id. Ids, unlike names, are safe in a path and never change hands.
func (ms *Mirrors) Of(repository int64) Mirror {
	known, _ := ms.states.LoadOrStore(repository, &state{})
	return Mirror{ms, known.(*state), filepath.Join(ms.Dir, strconv.FormatInt(repository, 10)+".git"), repository}
}

// ErrNoRef reports that the repository has no such branch or tag.
var ErrNoRef = errors.New("there is no such ref")

// ErrTokenRefused reports that the server did not take the token for this repository. A new one may do.
var ErrTokenRefused = errors.New("the server refused the token")

// tokenRefused matches git's last word after a 401, a 403, and the 404 that GitHub gives a token without access. A proxy's refusal reads otherwise.
var tokenRefused = regexp.MustCompile(`fatal: (could not read Username|Authentication failed|repository '.*' not found|unable to access '.*': The requested URL returned error: 40[13])|RPC failed; HTTP 40[134]`)

// Slot names a ref of the mirror's own, which tells later fetches what they need not bring again.
// Objects go only with the whole mirror, so a commit stays when its slot moves on.
type Slot string

// The slots.
const (
	DefaultBranch Slot = "default"
	Base          Slot = "base"
	Head          Slot = "head"
)

var slotRefs = []string{DefaultBranch.Ref(), Base.Ref(), Head.Ref()}

// Ref returns the slot's name in the mirror.
func (s Slot) Ref() string { return "refs/firebreak/" + string(s) }

// FetchRef fetches the commit that a full ref points to, and returns its id.
func (m Mirror) FetchRef(ctx context.Context, from Remote, ref string, into Slot) (string, error) {
	if !isRef(ref) {
		return "", fmt.Errorf("%q is not a ref's name", ref)
	}
	commit, err := m.fetch(ctx, from, ref, into, false)
	if err != nil && strings.Contains(err.Error(), "fatal: couldn't find remote ref") {
		return "", fmt.Errorf("%s: %w", ref, ErrNoRef)
	}
	return commit, err
}

// FetchCommit fetches exactly this commit, wherever the refs have moved since.
func (m Mirror) FetchCommit(ctx context.Context, from Remote, commit string, into Slot) error {
	if !isID(commit) {
		return fmt.Errorf("%q is not a commit's id", commit)
	}
	defer m.hold()()
	m.fetching.Lock()
	direct := m.fetchDirectly(ctx, from, commit, into)
	m.fetching.Unlock()
	if direct == nil || errors.Is(direct, ErrTooLarge) || errors.Is(direct, ErrNoRoom) || ctx.Err() != nil {
		return direct
	}
	// Git copes with more kinds of server, and its words tell best what is wrong.
	err := m.fetchCommit(ctx, from, commit, into, false)
	if err == nil && !errors.Is(direct, errFirstFetch) {
		m.warn(fmt.Errorf(`a commit took a whole "git fetch": %w`, direct))
	}
	return err
}

func (ms *Mirrors) warn(err error) {
	if ms.Warn != nil {
		ms.Warn(err)
	}
}

func (m Mirror) fetchCommit(ctx context.Context, from Remote, commit string, into Slot, deep bool) error {
	if !isID(commit) {
		return fmt.Errorf("%q is not a commit's id", commit)
	}
	got, err := m.fetch(ctx, from, commit, into, deep)
	if err == nil && got != commit {
		return fmt.Errorf("%s is not a commit", commit)
	}
	return err
}

func (m Mirror) fetch(ctx context.Context, from Remote, want string, into Slot, deep bool) (commit string, err error) {
	ref := into.Ref()
	if err := os.MkdirAll(m.Dir, 0o700); err != nil {
		return "", err
	}
	defer m.hold()()
	m.fetching.Lock()
	defer m.fetching.Unlock()
	if err := m.makeFit(ctx); err != nil {
		return "", err
	}
	room, err := m.room()
	if err != nil {
		return "", err
	}
	args := []string{"fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--no-write-fetch-head", "--stdin", "origin"}
	switch {
	case deep && m.exists("/shallow"):
		// Not --unshallow, which would also bring the history of every stranger's commit that is here.
		args = append(args, "--depth=1000000000")
	case !deep && !m.exists(wholeHistory):
		args = append(args, "--depth=1")
	}
	credentials := base64.StdEncoding.EncodeToString([]byte(tokenUser + ":" + from.Token))
	// Names travel on stdin and the token in the environment, so neither shows in a process list.
	fetch := call{
		args: args,
		settings: [][2]string{
			{"remote.origin.url", from.URL}, {"http.extraHeader", "Authorization: Basic " + credentials},
			{"http.followRedirects", "false"}, {"http.lowSpeedLimit", fmt.Sprint(leastRate)}, {"http.lowSpeedTime", fmt.Sprint(stallTime.Seconds())},
			{"protocol.https.allow", "always"}, {"protocol.http.allow", "always"},
			{"fetch.unpackLimit", "1"}, // one pack file, which the limit on file size then bounds
		},
		stdin: "+" + want + ":" + ref + "\n", maxFile: m.maxFile(room),
	}
	if err := m.gitAbroad(ctx, fetch, from.URL); err != nil {
		if full := m.outOfRoom(room, err); full != nil {
			return "", full
		} else if tokenRefused.MatchString(err.Error()) {
			return "", fmt.Errorf("%w: %w", ErrTokenRefused, err)
		}
		return "", err
	}
	var out strings.Builder
	err = m.git(ctx, call{args: []string{"rev-parse", "--verify", ref + "^{commit}"}}, &out)
	return strings.TrimSpace(out.String()), err
}

// room returns what a fetch may take of the disk.
func (m Mirror) room() (units.Size, error) {
	free, err := rootfs.Free(m.dir)
	return units.Size(free) - m.KeepFree, err
}

func (m Mirror) maxFile(room units.Size) units.Size { return max(min(m.Limit, room), 1) }

// ErrNoRoom reports that a fetch has failed for the host's disk.
var ErrNoRoom = errors.New("the host's disk has no room for the source above limits.free_disk")

// outOfRoom clears up after a fetch that failed, and returns an error if its size was the cause.
func (m Mirror) outOfRoom(room units.Size, failure error) error {
	switch largest := m.removeLeftovers(); {
	case largest >= m.Limit:
		return tooLarge(m.Limit)
	case largest >= room:
		return fmt.Errorf("%w: %w", ErrNoRoom, failure)
	default:
		return nil
	}
}

// FetchHistory fetches the whole history of the default branch's tip, and then of other commits.
//
// From then on no fetch is shallow, since that could cut a history that a queued job needs. The
// trunk comes first so that a repository too large for this is left as it was, and goes on working.
func (m Mirror) FetchHistory(ctx context.Context, from Remote, trunk string, commits ...string) error {
	defer m.hold()()
	if !m.exists(wholeHistory) {
		if err := m.fetchCommit(ctx, from, trunk, DefaultBranch, true); err != nil {
			return err
		} else if err := os.WriteFile(m.dir+wholeHistory, nil, 0o600); err != nil {
			return err
		}
	}
	if m.HasHistory(ctx, commits) {
		return nil
	}
	for _, commit := range commits {
		if err := m.fetchCommit(ctx, from, commit, Head, true); err != nil {
			return err
		}
	}
	return nil
}

// HasHistory reports whether the commits are here, and none of their ancestors is cut off from its parents.
func (m Mirror) HasHistory(ctx context.Context, commits []string) bool {
	if slices.ContainsFunc(commits, func(commit string) bool { return !isID(commit) }) {
		return false
	}
	defer m.hold()()
	root, err := os.OpenRoot(m.dir)
	if err != nil {
		return false
	}
	defer root.Close()
	m.fetching.Lock()
	defer m.fetching.Unlock()
	cut, err := readShallow(root)
	if err != nil {
		return false
	}
	if len(cut) == 0 {
		return m.read(ctx, func(r *reader) error {
			found, err := r.get(commits...)
			if slices.ContainsFunc(found, func(o object) bool { return o.kind != commitType }) {
				return errOddObject
			}
			return err
		}) == nil
	}
	return m.git(ctx, call{args: slices.Concat([]string{"rev-list", "--max-parents=0"}, commits, []string{"--"})}, &lineWriter{line: func(first string) error {
		if _, isCut := slices.BinarySearch(cut, first); isCut {
			return errOddObject
		}
		return nil
	}}) == nil
}

func (m Mirror) exists(suffix string) bool {
	_, err := os.Lstat(m.dir + suffix)
	return err == nil
}

// makeFit readies the mirror for "git fetch".
func (m Mirror) makeFit(ctx context.Context) error {
	// A git that waits for a pack has made its file already, which would pass for a leftover.
	exists := m.exists("/objects/pack")
	m.standby.dismiss(func(p *process) bool { return p.dir == m.dir && (p.role == indexing || !exists) })
	if m.removeLeftovers(); exists {
		return nil
	}
	err := os.MkdirAll(m.dir, 0o700)
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(m.dir, m.UID, m.UID)
	}
	if err != nil {
		return err
	}
	return m.git(ctx, call{args: []string{"init", "--quiet", "--bare", "--template="}}, io.Discard)
}

// removeLeftovers deletes the locks and partial packs of a git that was killed, and returns the largest size among them.
func (m Mirror) removeLeftovers() (largest units.Size) {
	root, err := os.OpenRoot(m.dir)
	if err != nil {
		return 0
	}
	defer root.Close()
	for _, pattern := range []string{"*.lock", "refs/firebreak/*.lock", "objects/pack/tmp_*"} {
		paths, _ := fs.Glob(root.FS(), pattern)
		for _, path := range paths {
			if info, err := root.Lstat(path); err == nil {
				largest = max(largest, units.Size(info.Size()))
			}
			_ = root.Remove(path)
		}
	}
	return largest
}

type call struct {
	args     []string
	settings [][2]string
	stdin    string
	// input, if set, takes the place of stdin.
	input   *os.File
	maxFile units.Size
	// uncut spares git the list of commits whose parents the mirror lacks, which has a line for each fetch.
	uncut bool
	// env, if set, takes the place of what git inherits.
	env   []string
	files []*os.File
}

func (m Mirror) git(ctx context.Context, c call, stdout io.Writer) error {
	m.standby.started.Add(1)
	limits := []string{"--core=0", fmt.Sprintf("--data=%d", gitMemory)}
	if c.maxFile > 0 {
		limits = append(limits, fmt.Sprintf("--fsize=%d", c.maxFile))
	}
	options := inert
	if c.uncut {
		options = slices.Concat(inert, []string{"--shallow-file", ""})
	}
	cmd := exec.CommandContext(ctx, "prlimit", slices.Concat(limits, []string{"nice", "-n15", "git"}, options, c.args)...)
	cmd.Dir, cmd.Stdin = m.dir, strings.NewReader(c.stdin)
	if c.input != nil {
		cmd.Stdin = c.input
	}
	cmd.Env = []string{
		"GIT_DIR=.", "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_TERMINAL_PROMPT=0", "GIT_NO_REPLACE_OBJECTS=1",
		"GIT_CONFIG_COUNT=" + strconv.Itoa(len(c.settings)),
	}
	for i, s := range c.settings {
		cmd.Env = append(cmd.Env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s[1]))
	}
	if c.env == nil {
		c.env = inheritedEnv()
	}
	cmd.Env, cmd.ExtraFiles = append(cmd.Env, c.env...), c.files
	// Git yields to the daemon, which must acknowledge deliveries in time. In a session of its own it would get a full share however nice it is.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if os.Geteuid() != 0 || m.owner != nil {
		return runGit(cmd, c.args[0], stdout, func() error { return m.runAsOwner(cmd) })
	}
	// As PID 1 of a namespace, git takes its helpers with it when this process dies.
	cmd.Dir = mountPoint
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(m.UID), Gid: uint32(m.UID)}
	cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Pdeathsig = syscall.CLONE_NEWPID, syscall.SIGKILL
	return runGit(cmd, c.args[0], stdout, func() error {
		return osthread.InNew(osthread.Mount, func() error {
			if err := unix.Mount(m.dir, mountPoint, "", unix.MS_BIND, ""); err != nil {
				return fmt.Errorf("show the mirror at %s: %w", mountPoint, err)
			}
			if err := unix.Mount(os.DevNull, "/dev/tty", "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("hide the terminal from git: %w", err)
			}
			return cmd.Run()
		})
	})
}
