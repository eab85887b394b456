//go:build !amd64

package confine

import "golang.org/x/sys/unix"

// On any third architecture, the filter kills the program at its first call.
const architecture = unix.AUDIT_ARCH_AARCH64

var olderCalls []rule
