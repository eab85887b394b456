//go:build !amd64

package qemu

// readCounter is never reached here: QEMU is offered only on x86-64 hosts.
func readCounter() int64 { return 0 }
