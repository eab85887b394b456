package logview

import "unicode/utf8"

const (
	esc = 0x1b
	// A longer control sequence, or a longer string such as a title or a link, is taken for stray bytes.
	maxSequence, maxString = 128, 2048
)

type kind int

const (
	// partial is the start of something whose meaning depends on bytes that are not there yet.
	partial kind = iota
	// char is one character, or one byte that is none.
	char
	carriageReturn
	backspace
	setStyle
	eraseToEnd
	eraseLine
	// ignored is a well-formed sequence that means nothing in a log, such as one that moves the cursor up.
	ignored
)

// lex returns what p starts with, and its length. p does not start with a newline, and no token has one in it.
func lex(p []byte) (kind, int) {
	switch {
	case p[0] == '\r':
		return carriageReturn, 1
	case p[0] == '\b':
		return backspace, 1
	case p[0] == esc:
		return lexEscape(p)
	case !utf8.FullRune(p):
		return partial, 0
	}
	_, n := utf8.DecodeRune(p)
	return char, n
}

func lexEscape(p []byte) (kind, int) {
	if len(p) < 2 {
		return partial, 0
	}
	switch p[1] {
	case '[':
		return lexSequence(p)
	case ']':
		return lexString(p)
	case '7', '8', '=', '>':
		return ignored, 2
	case '(', ')':
		if len(p) < 3 {
			return partial, 0
		} else if p[2] == 'B' || p[2] == '0' {
			return ignored, 3
		}
	}
	return char, 1
}

func lexSequence(p []byte) (kind, int) {
	plain := true
	for i := 2; i < maxSequence; i++ {
		switch {
		case i == len(p):
			return partial, 0
		case p[i] >= '0' && p[i] <= ';':
		case p[i] >= ' ' && p[i] <= '?':
			plain = false
		case p[i] < '@' || p[i] > '~':
			return char, 1
		case plain:
			return meaning(p[2:i], p[i]), i + 1
		default:
			return ignored, i + 1
		}
	}
	return char, 1
}

func meaning(parameters []byte, final byte) kind {
	zero := len(parameters) == 0 || string(parameters) == "0"
	switch {
	case final == 'm':
		return setStyle
	case final == 'G' && (zero || string(parameters) == "1"):
		return carriageReturn
	case final == 'K' && zero:
		return eraseToEnd
	case final == 'K':
		return eraseLine
	default:
		return ignored
	}
}

// lexString gives up at any control character, so a run of unfinished strings takes linear time.
func lexString(p []byte) (kind, int) {
	for i := 2; i < maxString; i++ {
		switch {
		case i == len(p) || (p[i] == esc && i+1 == len(p)):
			return partial, 0
		case p[i] == '\a':
			return ignored, i + 1
		case p[i] == esc && p[i+1] == '\\':
			return ignored, i + 2
		case p[i] < ' ':
			return char, 1
		}
	}
	return char, 1
}
