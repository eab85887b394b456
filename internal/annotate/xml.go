package annotate

import (
	"bytes"
	"encoding/xml"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxTag bounds one tag, whose attributes take many times their size in memory.
const maxTag = 1 << 20

var declaredEncoding = regexp.MustCompile(`^\s*<\?xml[^>]*encoding\s*=\s*["']([\w.:-]+)`)

// tokens reads a document as far as it is readable. It keeps no stack of
// elements, and expands no entity but XML's own five.
func tokens(data []byte) iter.Seq[xml.Token] {
	return func(yield func(xml.Token) bool) {
		data := legalCharacters(toUTF8(data))
		in := &window{data: data}
		d := xml.NewDecoder(in)
		d.Strict = false
		d.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
		for {
			in.end = len(data)
			if at := int(d.InputOffset()); bytes.HasPrefix(data[at:], []byte("<")) && !bytes.HasPrefix(data[at:], []byte("<!")) {
				in.end = min(at+maxTag, len(data))
			}
			if token, err := d.RawToken(); err != nil || !yield(token) {
				return
			}
		}
	}
}

// window reads data up to an end that can move.
type window struct {
	data    []byte
	at, end int
}

func (w *window) ReadByte() (byte, error) {
	if w.at >= w.end {
		return 0, io.EOF
	}
	w.at++
	return w.data[w.at-1], nil
}

func (w *window) Read(p []byte) (int, error) {
	if w.at >= w.end {
		return 0, io.EOF
	}
	n := copy(p, w.data[w.at:w.end])
	w.at += n
	return n, nil
}

func toUTF8(data []byte) []byte {
	e := unicode.UTF8
	switch m := declaredEncoding.FindSubmatch(data[:min(len(data), 256)]); {
	case bytes.HasPrefix(data, []byte("<\x00")):
		e = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case bytes.HasPrefix(data, []byte("\x00<")):
		e = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case m != nil && !strings.HasPrefix(strings.ToLower(string(m[1])), "utf"): // a declaration that can be read here is not in UTF-16, whatever it says
		if declared, err := htmlindex.Get(string(m[1])); err == nil {
			e = declared
		}
	}
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(e.NewDecoder()), data)
	return bytes.ToValidUTF8(decoded, []byte("\ufffd"))
}

// legalCharacters removes the colours and other control codes that test tools write and XML forbids.
func legalCharacters(data []byte) []byte {
	out := data[:0]
	for len(data) > 0 {
		c, n := data[0], 1
		if code, size := controlReference(data); size > 0 {
			c, n = code, size
		}
		out, data = append(out, c), data[n:]
	}
	return bytes.Map(func(r rune) rune {
		if isControl(r) || r == 0xfffe || r == 0xffff {
			return -1
		}
		return r
	}, withoutColour(out))
}

func isControl(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }

// controlReference reads a reference such as "&#27;" to a character that XML forbids.
func controlReference(p []byte) (code byte, size int) {
	if len(p) < 4 || p[0] != '&' || p[1] != '#' {
		return 0, 0
	}
	digits, _, ends := bytes.Cut(p[2:min(len(p), 10)], []byte(";"))
	base := 10
	hex, isHex := bytes.CutPrefix(digits, []byte("x"))
	if isHex {
		base = 16
	}
	if n, err := strconv.ParseUint(string(hex), base, 8); ends && err == nil && isControl(rune(n)) {
		return byte(n), len("&#;") + len(digits)
	}
	return 0, 0
}
