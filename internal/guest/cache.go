package guest

import "strings"

// CacheBlock is the size of a block of the cache's drive.
const CacheBlock = 4096

// OpenCache puts a folder of the cache's drive on each path.
type OpenCache struct {
	// Paths are absolute, relative to the workspace, or start with ~/ for the home that User's steps have.
	Paths []string `json:"paths"`
	User  string   `json:"user,omitempty"`
	// Home is the job's own HOME, if it sets one.
	Home string `json:"home,omitempty"`
}

// CloseCache asks how the cache has fared.
type CloseCache struct {
	// Keep also ends all writing to it, and asks for a bitmap of the drive's free blocks on stdout.
	Keep bool `json:"keep,omitempty"`
}

// CacheResult is the guest's word on its cache.
type CacheResult struct {
	// Skipped has a line for each path that was left as it is.
	Skipped []string `json:"skipped,omitempty"`
	// RanOut says that the drive was full at some time, and Crowded that little of it is left now.
	RanOut  bool `json:"ran_out,omitempty"`
	Crowded bool `json:"crowded,omitempty"`
	// Damaged says that the kernel has found mistakes in its file system.
	Damaged bool `json:"damaged,omitempty"`
}

// Within reports whether a clean path is folder, or is under it.
func Within(path, folder string) bool {
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

// Uncacheable says why a cache cannot go on a clean, absolute path, or returns "".
func Uncacheable(path string) (why string) {
	switch {
	case Within(Workspace, path) || Within(path, Workspace+"/.git"):
		return "it would hide the checkout"
	case Within(path, "/proc") || Within(path, "/sys") || Within(path, "/dev"):
		return "it is the kernel's"
	case Within(path, "/run") || path == "/etc":
		return "it is set up anew for each job"
	default:
		return ""
	}
}
