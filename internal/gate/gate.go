// Package gate says whether a command is to be run, asked about or refused, by the programs that a shell would start for it.
//
// It guides an agent and contains nothing: a program that it allows can do all that a denied one would.
package gate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Verdict is what becomes of a command.
type Verdict string

// The verdicts.
const (
	Allow Verdict = "allow"
	Ask   Verdict = "ask"
	Deny  Verdict = "deny"
)

var byStrictness = []Verdict{Allow, Ask, Deny}

// ParseVerdict reads one in any letter case.
func ParseVerdict(s string) (Verdict, error) {
	if v := Verdict(strings.ToLower(s)); slices.Contains(byStrictness, v) {
		return v, nil
	}
	return "", fmt.Errorf("%q is no verdict; write allow, ask or deny", s)
}

// Gate is a set of rules. The zero Gate allows everything.
type Gate struct {
	// Default is for a program that no rule names.
	Default          Verdict
	Allow, Ask, Deny []Rule
}

// Decision has a Reason unless it allows.
type Decision struct {
	Verdict Verdict
	Reason  string
}

var allowed = Decision{Verdict: Allow}

// stricter keeps the earlier of two that are equal.
func (d Decision) stricter(other Decision) Decision {
	if slices.Index(byStrictness, other.Verdict) > slices.Index(byStrictness, d.Verdict) {
		return other
	}
	return d
}

func (g Gate) open() bool { return cmp.Or(g.Default, Allow) == Allow && len(g.Ask)+len(g.Deny) == 0 }

// Script judges a line or a script for bash by the strictest verdict on any command in it.
func (g Gate) Script(script string) Decision {
	if g.open() {
		return allowed
	}
	return g.script(script, 0)
}

// Argv judges a program with its arguments.
func (g Gate) Argv(argv []string) Decision {
	if g.open() {
		return allowed
	}
	words := make([]word, len(argv))
	for i, text := range argv {
		words[i] = word{text: text}
	}
	return g.command(words, 0)
}

// maxDepth bounds commands within commands, as in sh -c 'env sh -c ...'.
const maxDepth = 16

func (g Gate) script(script string, depth int) Decision {
	commands, err := commandsIn(script)
	if err != nil {
		return Decision{Deny, "it cannot be parsed: " + err.Error()}
	}
	d := allowed
	for _, words := range commands {
		d = d.stricter(g.command(words, depth))
	}
	return d
}

func (g Gate) command(words []word, depth int) Decision {
	switch {
	case len(words) == 0:
		return allowed
	case depth > maxDepth:
		return Decision{Deny, "its commands are nested too deeply"}
	case words[0].computed || words[0].pattern:
		return g.unclear(fmt.Sprintf("the program %.80q is only known once it runs", words[0].text))
	}
	d, inner := g.restrict(words), startedBy(words)
	if !inner.wraps && !slices.ContainsFunc(g.Allow, func(r Rule) bool { return r.begins(words) }) {
		d = d.stricter(Decision{cmp.Or(g.Default, Allow), fmt.Sprintf("no rule allows this use of %.80q", words[0].text)})
	}
	if inner.unseen {
		d = d.stricter(g.unclear(fmt.Sprintf("%.80q is given commands that are only known once it runs", words[0].text)))
	}
	if inner.script != "" {
		d = d.stricter(g.script(inner.script, depth+1))
	}
	for _, command := range inner.commands {
		d = d.stricter(g.command(command, depth+1))
	}
	return d
}

// restrict applies the rules that ask and deny.
func (g Gate) restrict(words []word) Decision {
	d := allowed
	for i, rule := range slices.Concat(g.Deny, g.Ask) {
		verdict := Deny
		if i >= len(g.Deny) {
			verdict = Ask
		}
		switch rule.covers(words) {
		case yes:
			d = d.stricter(Decision{verdict, fmt.Sprintf("it matches the %s rule %q", verdict, rule)})
		case perhaps:
			d = d.stricter(Decision{Ask, fmt.Sprintf("an argument that is only known once it runs may make it match the %s rule %q", verdict, rule)})
		}
	}
	return d
}

func (g Gate) unclear(why string) Decision {
	return Decision{Ask, why}.stricter(Decision{g.Default, why})
}
