package joblog

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// SandboxPrefix begins the id of every sandbox, and of no job. A sandbox's record has one attempt, and no row in the database.
const SandboxPrefix = "sb-"

// OpenSandboxes returns the sandboxes whose folders have no seal. In a fleet, those of sealed ones are among them until they are removed.
func OpenSandboxes(stateDir string) (ids []string) {
	folders, err := os.Open(filepath.Join(stateDir, "jobs"))
	if err != nil {
		return nil
	}
	defer folders.Close()
	names, _ := folders.Readdirnames(0)
	for _, id := range names {
		if IsOpenSandbox(stateDir, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// IsOpenSandbox is OpenSandboxes for one.
func IsOpenSandbox(stateDir, id string) bool {
	if !strings.HasPrefix(id, SandboxPrefix) || strings.Contains(id, "/") {
		return false
	}
	_, unbegun := os.Stat(Of(stateDir, id, 1).Events())
	_, unsealed := os.Stat(Of(stateDir, id, 1).Seal())
	return unbegun == nil && unsealed != nil
}

// CheckNoSandbox refuses to have the state moved away from under one.
func CheckNoSandbox(stateDir string) error {
	if ids := OpenSandboxes(stateDir); len(ids) > 0 {
		return fmt.Errorf("a sandbox is using %s; end it first, with `sudo firebreak sandbox destroy %s`", stateDir, strings.Join(ids, " "))
	}
	return nil
}
