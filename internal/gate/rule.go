package gate

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Rule is a program and some of its arguments. In each, * stands for any text.
type Rule []string

// ParseRule reads a rule, which is quoted as for a shell.
func ParseRule(s string) (Rule, error) {
	words, ok := simpleCommand(s)
	if !ok || words[0].text == "" || slices.ContainsFunc(words, func(w word) bool { return w.computed }) {
		return nil, fmt.Errorf(`%q is not a rule; write one program and any of its arguments, like "git push", without pipes, variables or redirections`, s)
	}
	rule := make(Rule, len(words))
	for i, w := range words {
		rule[i] = w.text
	}
	return rule, nil
}

func (r Rule) String() string { return strings.Join(r, " ") }

// begins is how a rule allows: narrowly, as the first words of the command.
func (r Rule) begins(words []word) bool {
	if len(words) < len(r) {
		return false
	}
	for i, pattern := range r {
		text := words[i].text
		if dir, name := path.Split(text); i == 0 && !strings.Contains(pattern, "/") && (dir == "/bin/" || dir == "/usr/bin/") {
			text = name
		}
		if words[i].computed && pattern != "*" || !matches(pattern, text) {
			return false
		}
	}
	return true
}

type certainty int

const (
	no certainty = iota
	perhaps
	yes
)

// covers is how a rule asks or denies: widely. The program may be in any folder, and options and paths in any place.
func (r Rule) covers(words []word) certainty {
	if !matches(path.Base(r[0]), path.Base(words[0].text)) {
		return no
	}
	args, found := words[1:], yes
	rest := args
	for _, pattern := range r[1:] {
		c := no
		switch {
		case !strings.HasPrefix(pattern, "-") && !strings.ContainsAny(pattern, "/*.~=:"):
			c, rest = subcommand(pattern, rest)
		case hasArgument(pattern, args):
			c = yes
		case slices.ContainsFunc(args, func(w word) bool { return w.computed }):
			c = perhaps
		}
		found = min(found, c)
	}
	return found
}

// subcommand looks for the next word that is neither an option nor an option's value.
func subcommand(name string, args []word) (_ certainty, rest []word) {
	found := no
	for i, arg := range args {
		switch mayBeValue := i > 0 && args[i-1].isOption() && !strings.Contains(args[i-1].text, "="); {
		case arg.text == name:
			return yes, args[i+1:]
		case arg.computed && !mayBeValue:
			return perhaps, args[i:]
		case arg.computed:
			rest = args[i:]
		case !arg.isOption() && !mayBeValue:
			return no, nil
		}
	}
	if rest != nil { // no later word shows that it was only a value
		found = perhaps
	}
	return found, rest
}

func hasArgument(pattern string, args []word) bool {
	var letters string
	for _, arg := range args {
		if option, _, _ := strings.Cut(arg.text, "="); matches(pattern, arg.text) || arg.isOption() && option == pattern {
			return true
		} else if strings.Contains(arg.text, "/") && matches(pattern, path.Clean(arg.text)) {
			return true
		} else if isCluster(arg.text) {
			letters += arg.text
		}
	}
	return isCluster(pattern) && strings.Trim(pattern, letters) == ""
}

// isCluster reports whether text is short options, such as -rf.
func isCluster(text string) bool { return len(text) > 1 && text[0] == '-' && text[1] != '-' }

func matches(pattern, text string) bool {
	parts := strings.Split(pattern, "*")
	text, ok := strings.CutPrefix(text, parts[0])
	if !ok || len(parts) == 1 {
		return ok && text == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, text, ok = strings.Cut(text, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(text, parts[len(parts)-1])
}
