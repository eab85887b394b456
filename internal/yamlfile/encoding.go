package yamlfile

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decode turns a file as an editor saved it into UTF-8 with Unix line ends.
// It honours a byte-order mark, and does not guess at other encodings.
func (f *File) decode(data []byte) []byte {
	data, _, err := transform.Bytes(utf.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err != nil {
		f.add(1, 1, "the file's encoding is damaged; save it as UTF-8")
		return nil
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	text = strings.TrimSuffix(strings.TrimLeft(text, "\ufeff"), "\x1a")
	f.lines = strings.Split(text, "\n")
	for i, line := range f.lines {
		column := 0
		for at, r := range line {
			column++
			if r == '!' || r == '&' {
				f.marks[position{i + 1, column}] = line[at:]
			}
			if _, size := utf8.DecodeRuneInString(line[at:]); r == 0 || (r == utf8.RuneError && size == 1) {
				f.add(i+1, column, "this is not UTF-8 text; save the file as UTF-8")
				return nil
			}
			if unicode.IsControl(r) && r != '\t' {
				f.add(i+1, column, fmt.Sprintf("the control character %U is not allowed; remove it", r))
				return nil
			}
		}
	}
	return []byte(text)
}
