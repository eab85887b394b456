// Package e2e is the suite that boots real VMs. `make test` runs it once for each back end.
//
// It needs root, FIREBREAK_TEST_BACKEND set to "qemu" or "firecracker", and the
// programs of `make test-programs` on PATH. It runs in network and mount
// namespaces of its own, so none of its traffic can leave the machine. With
// -short it leaves out the tests that only `make test-full` runs.
//
// It compares the host before and after, so no other Firebreak may be starting VMs meanwhile.
package e2e
