package policy

import "strings"

// recordedPath is a length below which a request's path is known to be whole in its event.
const recordedPath = 250

var patternSyntax = strings.NewReplacer("{", "%7B", "}", "%7D", "[", "%5B", "]", "%5D", ",", "%2C", " ", "%20")

// PatternFor returns the pattern that matches a recorded path and no other. There is none for
// a path that is ambiguous, that may have been cut, or that has a star, with which a job could widen it.
func PatternFor(rawPath string) (PathPattern, bool) {
	if len(rawPath) >= recordedPath || strings.Contains(rawPath, "*") {
		return PathPattern{}, false
	}
	path, badPath := ParsePath(rawPath)
	pattern, badPattern := ParsePathPattern(patternSyntax.Replace(rawPath))
	return pattern, badPath == nil && badPattern == nil && pattern.Match(path)
}
