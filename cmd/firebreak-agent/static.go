package main

// This file counts only where cgo is on, as it is for a plain `go install`. The standard library then links with
// the C library, which a guest's initramfs lacks. So it is linked in, but for its lookups: those load
// shared libraries, and the agent makes none.

/*
#cgo LDFLAGS: -static -Wl,--wrap=getaddrinfo -Wl,--wrap=getgrouplist
#cgo LDFLAGS: -Wl,--wrap=getpwnam_r -Wl,--wrap=getpwuid_r -Wl,--wrap=getgrnam_r -Wl,--wrap=getgrgid_r

#include <errno.h>
#include <netdb.h>

int __wrap_getaddrinfo(void) { return EAI_FAIL; }
int __wrap_getgrouplist(void) { return -1; }
int __wrap_getpwnam_r(void) { return ENOSYS; }
int __wrap_getpwuid_r(void) { return ENOSYS; }
int __wrap_getgrnam_r(void) { return ENOSYS; }
int __wrap_getgrgid_r(void) { return ENOSYS; }
*/
import "C"
