// Package lazy compiles a regular expression when it is first used.
//
// Every command would otherwise pay for all of them as it starts, which takes longer than `sandbox exec` does.
package lazy

import (
	"regexp"
	"sync"
	"testing"
)

// Regexp returns the compiled expression.
type Regexp func() *regexp.Regexp

// MustCompile compiles at once in a test, so that a wrong expression fails every test of its package.
func MustCompile(expression string) Regexp {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
	if testing.Testing() {
		compiled()
	}
	return compiled
}
