// Package must holds the few helpers that every test uses.
package must

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Get returns v, and panics on an error. It is for a test's set-up, never for what it checks.
func Get[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Do fails the test on an error.
func Do(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Fail checks that err has this text in it.
func Fail(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}

// Contain checks that got has each of the texts in it.
func Contain(t testing.TB, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%.4000s", text, got)
		}
	}
}

// Lack checks that got has none of the texts in it.
func Lack(t testing.TB, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Contains(got, text) {
			t.Errorf("%q should not be in:\n%.4000s", text, got)
		}
	}
}

// Equal checks that two values are the same.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Eventually waits for a condition. Its limit catches a hang, and measures nothing.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	limit := time.Minute
	if os.Getenv("FIREBREAK_TEST_BACKEND") != "" {
		limit = 20 * time.Minute
	}
	for start := time.Now(); !condition(); time.Sleep(min(time.Since(start)/10+time.Millisecond, 250*time.Millisecond)) {
		if time.Since(start) > limit {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// BeRoot skips a test that cannot run without root. `make test` runs all of them.
func BeRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root; run `make test`")
	}
}

// Write makes a file and its folders. One that starts with "#!" is executable.
func Write(t testing.TB, path, content string) string {
	t.Helper()
	mode := os.FileMode(0o644)
	if strings.HasPrefix(content, "#!") {
		mode = 0o755
	}
	Do(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Do(t, os.WriteFile(path, []byte(content), mode))
	return path
}
