package text

import (
	"fmt"
	"unicode"
	"unicode/utf8"
)

// JSON escapes, in encoded JSON, the control characters that encoding/json
// leaves as they are. The value stays the same, and is safe to print.
func JSON(encoded []byte) []byte {
	out := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r > '~' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}
