package runner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/lazy"
)

// The exit codes of Runner.Listener that are told apart. It handles a refreshed configuration, 6, without ending.
const (
	exitUpdating, exitUpdatingOnce = 3, 4
	exitConflict                   = 5
	exitDeprecated                 = 7
)

var (
	listeningLine = lazy.MustCompile(`^[\d :Z-]+: Listening for Jobs`)
	jobLine       = lazy.MustCompile(`^[\d :Z-]+: Running job: `)
	// Before 2.333 a refusal has no exit code of its own. Only that error has the misspelt opening, and the rest is GitHub's wording.
	outdatedLine = lazy.MustCompile(`^An error occured: |is deprecated and cannot receive messages|^Runner update in progress`) //nolint:misspell // the runner's spelling
)

// listener is what the runner has printed of its own state.
type listener struct{ listening, hasJob, outdated bool }

func (l *listener) read(line string) {
	l.listening = l.listening || listeningLine().MatchString(line)
	l.hasJob = l.hasJob || jobLine().MatchString(line)
	l.outdated = l.outdated || outdatedLine().MatchString(line)
}

// end explains an exit. A job can forge any exit and any line, so once there is one nothing counts against the program's version.
func (l listener) end(result guest.Result, admitted bool, version, output string) End {
	code := result.ExitCode
	outdated := l.outdated || slices.Contains([]int{exitUpdating, exitUpdatingOnce, exitDeprecated}, code)
	end := End{Exit: Failed, Message: fmt.Sprintf("the runner exited with status %d", code)}
	switch {
	case code == 0:
		return End{Exit: Done}
	case outdated && !admitted && !l.hasJob:
		end = End{Exit: Outdated, Message: fmt.Sprintf("GitHub no longer gives jobs to version %s of the runner", version)}
	case result.OutOfMemory:
		end.Message += `, and the VM ran out of memory; raise the pool's "memory"`
	case result.DiskFull:
		end.Message += `, and the VM's disk is full; raise the pool's "disk"`
	case l.listening:
	case code == exitConflict:
		end.Message += ": GitHub says that it is connected already"
	case slices.ContainsFunc([]string{"ICU", "libssl", "shared libraries"}, func(s string) bool { return strings.Contains(output, s) }):
		end.Message += ": the pool's image lacks a library; it needs glibc, ICU, OpenSSL and zlib"
	}
	if output != "" {
		end.Message += "\n" + output
	}
	return end
}
