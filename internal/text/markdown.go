package text

import "strings"

// maxBackticks bounds a run of backticks, and with it the fence around it.
// GitHub's renderer stops counting long fences, which would let content close one.
const maxBackticks = 16

// Code returns s as a Markdown code span, in which GitHub makes no link, mention or HTML.
func Code(s string) string {
	s, fence := fenced(Line(s), 1)
	if strings.TrimSpace(s) == "" {
		return ""
	}
	if strings.ContainsAny(s[:1]+s[len(s)-1:], "` ") {
		s = " " + s + " "
	}
	return fence + s + fence
}

// Cell is Code for a table cell, where a bar ends the cell even inside a code span.
// Renderers disagree on a backslash before an escaped bar, so those two are kept apart.
func Cell(s string) string {
	return strings.NewReplacer(`\|`, `\ \|`, "|", `\|`).Replace(Code(s))
}

// Block returns the end of s as a fenced Markdown code block of at most limit bytes.
func Block(s string, limit int) string {
	s, fence := fenced(Plain(s), 3)
	s = Tail(strings.TrimRight(s, "\n"), limit-2*len(fence)-len("text\n\n\n"))
	return fence + "text\n" + s + "\n" + fence + "\n"
}

// fenced returns s with overlong runs of backticks broken up, and a fence longer than any run left.
func fenced(s string, least int) (content, fence string) {
	long := strings.Repeat("`", maxBackticks)
	s = strings.ReplaceAll(s, long, long+" ")
	fence = strings.Repeat("`", least)
	for strings.Contains(s, fence) {
		fence += "`"
	}
	return s, fence
}
