// Package vms has the comparisons that boot VMs, on the jailed Firecracker. scripts/bench.sh runs them.
//
// They need root, and the programs of `make bench-programs` on PATH. They read these variables:
//
//	FIREBREAK_BENCH_VM     "kvm", or "emulated" in the lab host
//	FIREBREAK_BENCH_TUNED  an image store whose default image has the tuned kernel
//	FIREBREAK_BENCH_SIZED  the image store that scripts/benchimages makes
//	FIREBREAK_BENCH_SSHD   a folder with sshd, ssh-keygen, and the libraries for them that the default image lacks
//	FIREBREAK_BENCH_SSH    the command to use for ssh
//
// Their state and snapshots are in TMPDIR, so that is the file system that they measure.
package vms
