package confine

import "golang.org/x/sys/unix"

const architecture = unix.AUDIT_ARCH_X86_64

// olderCalls are the forms that later architectures do without.
var olderCalls = []rule{on(unix.SYS_CHMOD, ignore), on(unix.SYS_OPEN, refuse, neither(1))}
