package annotate

import (
	"cmp"
	"strings"
)

var (
	commandLevels = map[string]Level{"error": Failure, "warning": Warning, "notice": Notice}

	// A Replacer makes one pass, so what %25 becomes starts no other escape.
	dataEscapes     = strings.NewReplacer("%0D", "\r", "%0A", "\n", "%25", "%")
	propertyEscapes = strings.NewReplacer("%0D", "\r", "%0A", "\n", "%25", "%", "%3A", ":", "%2C", ",")
)

// commandReader reads the workflow commands of GitHub Actions: "::name key=value,key=value::data".
type commandReader struct {
	*collector
	// resume is the command that ends a stop-commands.
	resume string
}

// read reports whether the line was a command.
func (r *commandReader) read(line string) bool {
	rest, starts := strings.CutPrefix(strings.TrimLeft(line, " \t"), "::")
	if !starts {
		return false
	}
	header, data, ends := strings.Cut(rest, "::")
	if !ends {
		return false
	}
	if r.resume != "" {
		if strings.EqualFold(header, r.resume) {
			r.resume = ""
		}
		return true
	}
	name, properties, _ := strings.Cut(header, " ")
	name = strings.ToLower(name)
	if level, ok := commandLevels[name]; ok {
		r.add(r.command(level, properties, unescape(dataEscapes, data)))
	} else if name == "stop-commands" && validToken(strings.ToLower(data)) {
		r.resume = data
	}
	return true
}

func validToken(token string) bool {
	return commandLevels[token] == "" && token != "stop-commands" && token != "pause-logging"
}

func unescape(escapes *strings.Replacer, s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	return escapes.Replace(s)
}

func (r *commandReader) command(level Level, properties, message string) Annotation {
	a := Annotation{Level: level, Message: message}
	var file string
	for pair := range strings.SplitSeq(properties, ",") {
		key, value, _ := strings.Cut(pair, "=")
		if value == "" {
			continue
		}
		switch value = unescape(propertyEscapes, value); strings.ToLower(strings.TrimSpace(key)) {
		case "file":
			file = value
		case "title":
			a.Title = value
		case "line":
			a.StartLine = number(value)
		case "endline":
			a.EndLine = number(value)
		case "col":
			a.StartColumn = number(value)
		case "endcolumn":
			a.EndColumn = number(value)
		}
	}
	if a.Path = r.tree.exact(file); a.Path == "" {
		return r.tree.jobFile().annotation(level, a.Title, message)
	}
	a.StartLine, a.EndLine = span(a.StartLine, a.EndLine)
	a.StartColumn, a.EndColumn = span(a.StartColumn, a.EndColumn)
	if a.StartLine == 0 || a.StartLine != a.EndLine {
		a.StartColumn, a.EndColumn = 0, 0
	}
	a.StartLine, a.EndLine = max(a.StartLine, 1), max(a.EndLine, 1)
	return a
}

// span fills in a missing end from the other, and drops a span that runs backwards.
func span(start, end int) (first, last int) {
	first, last = cmp.Or(start, end), cmp.Or(end, start)
	if first > last {
		return 0, 0
	}
	return first, last
}
