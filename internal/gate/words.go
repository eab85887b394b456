package gate

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// word is a program's name or an argument, without its quotes.
type word struct {
	text string
	// computed says that the shell will put something else in its place, and pattern that this will be names of files.
	computed, pattern bool
}

func (w word) isOption() bool { return len(w.text) > 1 && w.text[0] == '-' }

func parse(script string) (*syntax.File, error) {
	return syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(script), "")
}

// commandsIn returns every command, be it in a pipe, a function, a substitution or a here-document.
func commandsIn(script string) (commands [][]word, _ error) {
	file, err := parse(script)
	if err != nil {
		return nil, err
	}
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			commands = append(commands, wordsOf(node))
		case *syntax.DeclClause:
			commands = append(commands, []word{{text: node.Variant.Value}})
		}
		return true
	})
	return commands, nil
}

// simpleCommand accepts only one command that is nothing but words.
func simpleCommand(s string) ([]word, bool) {
	file, err := parse(s)
	if err != nil || len(file.Stmts) != 1 {
		return nil, false
	}
	statement := file.Stmts[0]
	if declaration, ok := statement.Cmd.(*syntax.DeclClause); ok {
		return []word{{text: declaration.Variant.Value}}, len(declaration.Args) == 0
	}
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || len(call.Assigns)+len(statement.Redirs) > 0 || statement.Background || statement.Negated {
		return nil, false
	}
	return wordsOf(call), true
}

func wordsOf(call *syntax.CallExpr) []word {
	words := make([]word, len(call.Args))
	for i, arg := range call.Args {
		var text strings.Builder
		words[i].add(&text, arg.Parts, false)
		words[i].text = text.String()
		// This changes the word that it is given, whose substitutions are still to be walked.
		words[i].computed = words[i].computed || syntax.SplitBraces(&syntax.Word{Parts: arg.Parts}) && strings.ContainsAny(words[i].text, ",.")
	}
	return words
}

func (w *word) add(text *strings.Builder, parts []syntax.WordPart, quoted bool) {
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			w.addLiteral(text, part.Value, quoted)
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
			w.computed = w.computed || part.Dollar && strings.Contains(part.Value, `\`)
		case *syntax.DblQuoted:
			w.add(text, part.Parts, true)
		default:
			text.WriteString("$…")
			w.computed = true
		}
	}
}

func (w *word) addLiteral(text *strings.Builder, s string, quoted bool) {
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+1 < len(s) && (!quoted || strings.IndexByte("$`\"\\", s[i+1]) >= 0) {
			i++
		} else if !quoted && (s[i] == '*' || s[i] == '?' || s[i] == '[' && len(s) > 1) {
			w.pattern = true
		}
		text.WriteByte(s[i])
	}
}
