package logview

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/text"
)

func indexOf(log string) (*Index, io.ReaderAt) {
	x, r := &Index{}, strings.NewReader(log)
	if err := x.Extend(context.Background(), r, r.Size()); err != nil {
		panic(err)
	}
	return x, r
}

func all(x *Index, log io.ReaderAt) []Line {
	lines := []Line{}
	for int64(len(lines)) < x.Lines() {
		lines = append(lines, must.Get(x.Window(log, int64(len(lines)+1), 1<<20))...)
	}
	return lines
}

func textOf(l Line) string {
	var whole strings.Builder
	for _, s := range l.Spans {
		whole.WriteString(s.Text)
	}
	return whole.String()
}

// sketch writes lines down as {style}text, with a mark for how each ends.
func sketch(lines []Line) string {
	var out strings.Builder
	for _, l := range lines {
		for _, s := range l.Spans {
			var style []string
			for name, on := range map[string]bool{
				"fg" + s.Foreground: s.Foreground != "", "bg" + s.Background: s.Background != "",
				"bold": s.Bold, "dim": s.Dim, "italic": s.Italic, "underline": s.Underline, "inverse": s.Inverse,
			} {
				if on {
					style = append(style, name)
				}
			}
			if slices.Sort(style); len(style) > 0 || len(l.Spans) > 1 {
				fmt.Fprintf(&out, "{%s}", strings.Join(style, " "))
			}
			out.WriteString(s.Text)
		}
		out.WriteString(map[[2]bool]string{{}: "|", {true, false}: ">", {false, true}: "_"}[[2]bool{l.Continues, l.Open}])
	}
	return out.String()
}

func TestA26LinesAreStyledAndInert(t *testing.T) {
	wide := strings.Repeat("x", maxWidth)
	for log, want := range map[string]string{
		"":                                   "",
		"a\n\nb":                             "a||b_",
		"a\r\nb\r\r\n\ttab":                  "a|b|\ttab_",
		"\x1b[1;31merror\x1b[0m: no\x1b[m\n": "{bold fg1}error{}: no|",
		"\x1b[92;104;2;3;4;7ma\x1b[22;23;24;27;39;49mb\n":                                     "{bg12 dim fg10 inverse italic underline}a{}b|",
		"\x1b[38;5;9ma\x1b[38;5;208mb\x1b[48;5;244;1mc\n":                                     "{fg9}a{fg#ff8700}b{bg#808080 bold fg#ff8700}c|",
		"\x1b[38;2;1;2;255;1ma\x1b[0;48:2::9:8:7;4:3mb\n":                                     "{bold fg#0102ff}a{bg#090807 underline}b|",
		"\x1b[38:2:9:8:7;4;4:0ma\x1b[0;58;5;1;38:5:2mb\n":                                     "{fg#090807}a{fg2}b|",
		"\x1b[38;5;999ma\x1b[38;2;1mb\x1b[38mc\x1b[8;5md\n":                                   "abcd|",
		"\x1b[33mone\ntwo\x1b(B\x1b[m\nthree\n":                                               "{fg3}one|{fg3}two|three|",
		"10%\r50%\r100%\ndone\r":                                                              "100%|done_",
		"wait\r\x1b[K\na\x1b[2K\x1b[1Gb\x1b[Gc\x1b[K\n":                                       "|c|",
		"- \b\b\\\b|\bé\bok\n\b\n":                                                            "ok||",
		"\x1b]8;;https://example.test\x1b\\link\x1b]8;;\a\x1b[2J\x1b[3A\x1b[?25l\x1b[>4;1m\n": "link|",
		"\x00\a\x7f\x1bc\x1bPq\xff\xc3(\u009b31m\n":                                           `\x00\x07\x7f\x1bc\x1bPq\xff\xc3(\u009b31m|`,
		"a\u202eb\u2066c\u2028d é世\ufffd\n":                                                   `a\u202eb\u2066c\u2028d é世` + "\ufffd|",
		"\x1b]0;never ends\nnext\n\x1b[3":                                                     `\x1b]0;never ends|next|\x1b[3_`,
		"<script>alert(1)</script>\n":                                                         "<script>alert(1)</script>|",
		wide + "\x1b[0m\r\n" + wide + "y\n" + wide[1:] + "世界":                                 wide + "|" + wide + ">y|" + wide[1:] + "世>界_",
	} {
		if got := sketch(all(indexOf(log))); got != want {
			t.Errorf("%.200q:\n got %.200q\nwant %.200q", log, got, want)
		}
	}
}

var (
	naiveEscape  = regexp.MustCompile(`^\x1b(\[[ -?]*[@-~]|\][^\x00-\x1f]*(\a|\x1b\\)|[78=>]|[()][B0])`)
	naivePartial = regexp.MustCompile(`^\x1b(\[[ -?]*|\][^\x00-\x1f]*\x1b?|[()])?$`)
	naiveCommand = regexp.MustCompile(`^\x1b\[([0-9:;]*)([mGK])$`)
)

// naiveToken returns "" for the start of one that the log ends within.
func naiveToken(rest string) string {
	if rest[0] == esc {
		token, most := naiveEscape.FindString(rest), maxSequence
		if strings.HasPrefix(rest, "\x1b]") {
			most = maxString
		}
		if token != "" && len(strings.TrimSuffix(token, `\`)) <= most && (most == maxString || len(token) <= most) {
			return token
		} else if naivePartial.MatchString(rest) && len(strings.TrimSuffix(rest, "\x1b")) < most {
			return ""
		}
	} else if !utf8.FullRuneInString(rest) {
		return ""
	}
	_, n := utf8.DecodeRuneInString(rest)
	return rest[:n]
}

// naive draws a whole log one character at a time, with no index and no buffer. It also returns where each line starts.
func naive(log string) (lines []Line, starts []int) {
	type cell struct {
		r rune
		style
	}
	var cells []cell
	var now style
	start, width, returned := 0, 0, false
	put := func(raw string) {
		if returned {
			cells, returned = nil, false
		}
		for len(raw) > 0 {
			_, n := utf8.DecodeRuneInString(raw)
			for _, r := range text.Plain(raw[:n]) {
				cells = append(cells, cell{r, now})
			}
			raw = raw[n:]
		}
	}
	end := func(l Line, next int) {
		l.Number, l.Spans = int64(len(lines)+1), []Span{}
		for len(cells) > 0 {
			var same []rune
			for _, c := range cells {
				if c.style != cells[0].style {
					break
				}
				same = append(same, c.r)
			}
			l.Spans, cells = append(l.Spans, cells[0].span(string(same))), cells[len(same):]
		}
		lines, starts, start, width, returned = append(lines, l), append(starts, start), next, 0, false
	}
	lines = []Line{}
	for at := 0; at < len(log); {
		token := naiveToken(log[at:])
		if token == "" {
			put(log[at:])
			break
		}
		visible := token != "\r" && token != "\b" && (token[0] != esc || len(token) == 1)
		if token != "\n" && (at-start >= maxLength || (visible && width >= maxWidth)) {
			end(Line{Continues: true}, at)
		}
		at, width = at+len(token), width+len(token)
		parameters, command := "", ""
		if !visible && naiveCommand.MatchString(token) {
			parameters, command = token[2:len(token)-1], token[len(token)-1:]
		}
		switch {
		case token == "\n":
			end(Line{}, at)
		case visible:
			put(token)
		case token == "\r", command == "G" && slices.Contains([]string{"", "0", "1"}, parameters):
			returned, width = true, 0
		case token == "\b" && !returned && len(cells) > 0:
			cells = cells[:len(cells)-1]
		case command == "K" && (returned || (parameters != "" && parameters != "0")):
			cells, returned = nil, false
		case command == "m":
			now.apply([]byte(token))
		}
	}
	if start < len(log) {
		end(Line{Open: true}, 0)
	}
	return lines, starts
}

func logs() *rapid.Generator[string] {
	piece := rapid.OneOf(rapid.SampledFrom([]string{
		"\n", "\n", "\r", "\r\n", "\b", "\x1b", "[", "]", "m", ";", "\a", "\x1b\\", "\x1b[31m", "\x1b[1;44m", "\x1b[0m", "\x1b[38;5;200m", "\x1b[K", "\x1b[2K",
		"\x1b[1G", "\x1b[", "\x1b]0;", "\x1b(", "B", "1", "Error", "eRRor ", "É", "é", "世", "\xe4", "\xb8", "\xff", "\u202e", "\u212a", "k", " ",
	}), rapid.StringN(0, 4, -1))
	return rapid.Custom(func(t *rapid.T) string {
		var log strings.Builder
		for range rapid.IntRange(0, 8).Draw(t, "stretches") {
			unit := strings.Join(rapid.SliceOfN(piece, 1, 5).Draw(t, "unit"), "")
			size := rapid.SampledFrom([]int{0, 0, 0, 0, 0, 0, 0, maxSequence, maxString, maxWidth, maxWidth, markEvery}).Draw(t, "size")
			log.WriteString(strings.Repeat(unit, 1+size/max(len(unit), 1)))
		}
		return log.String()
	})
}

// agree grows an index by these shares of 255, and compares all that it says with the naive version.
func agree(log string, cuts []byte, query string) error {
	want, starts := naive(log)
	x, r, before := &Index{}, strings.NewReader(log), int64(0)
	for _, cut := range append(slices.Sorted(slices.Values(cuts)), 255) {
		if err := x.Extend(context.Background(), r, int64(len(log)*int(cut)/255)); err != nil {
			return err
		} else if x.Lines() < before {
			return fmt.Errorf("there were %d lines, and now there are %d", before, x.Lines())
		}
		before = x.Lines()
		for _, l := range must.Get(x.Window(r, max(x.Lines()-2, 1), 3)) {
			if !l.Open && !reflect.DeepEqual(l, want[l.Number-1]) {
				return fmt.Errorf("line %d changed after it had ended: %.200q", l.Number, sketch([]Line{l}))
			}
		}
	}
	if got := all(x, r); !reflect.DeepEqual(got, want) {
		return fmt.Errorf("got %.300q, want %.300q", sketch(got), sketch(want))
	}
	matching := []int64{}
	for i, l := range want {
		shown := textOf(l)
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return r != '\t' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
			return fmt.Errorf("line %d is not inert: %.200q", l.Number, shown)
		}
		if i%max(len(want)/5, 1) == 0 {
			first := must.Get(x.LineAt(r, int64(starts[i])))
			if got := must.Get(x.Window(r, l.Number, 1)); first != l.Number || !reflect.DeepEqual(got, want[i:i+1]) {
				return fmt.Errorf("line %d is at %d, and alone it is %.200q", l.Number, first, sketch(got))
			}
		}
		fold := func(s string) string { return strings.ToLower(strings.ToUpper(s)) }
		earlier := ""
		if i > 0 && want[i-1].Continues {
			earlier = fold(textOf(want[i-1]))
		}
		if at := strings.LastIndex(earlier+fold(shown), fold(query)); at >= 0 && at+len(fold(query)) > len(earlier) {
			matching = append(matching, l.Number)
		}
	}
	found := []int64{}
	for from := int64(1); from != 0; {
		page := must.Get(x.Search(context.Background(), r, query, from, len(matching)/3+1))
		for _, m := range page.Matches {
			found = append(found, m.Line)
		}
		from = page.Next
	}
	if !slices.Equal(found, matching) {
		return fmt.Errorf("%q is in lines %v, and was found in %v", query, matching, found)
	}
	return nil
}

func TestA26AGrowingLogAgreesWithANaiveReading(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		query := rapid.SampledFrom([]string{"error", "é", "K", `\x1b`, "ore", "世世"}).Draw(t, "query")
		if err := agree(logs().Draw(t, "log"), rapid.SliceOfN(rapid.Byte(), 0, 5).Draw(t, "cuts"), query); err != nil {
			t.Fatal(err)
		}
	})
}

func FuzzLog(f *testing.F) {
	f.Add("a\x1b[1;38:2::1:2:3mError\r\x1b[Kb\b\n\x1b]0;t\a\xe4\xb8", []byte{100, 250})
	f.Add(strings.Repeat("bar 10%\r", maxLength/8+9)+"\n"+strings.Repeat("\x1b[0m", maxLength/4+1)+"error", []byte{128})
	f.Fuzz(func(t *testing.T, log string, cuts []byte) { must.Do(t, agree(log, cuts[:min(len(cuts), 8)], "error")) })
}

// repeated is a log that takes no memory, and counts what is read of it.
type repeated struct {
	block []byte
	unit  int64
	read  int64
}

func repeat(unit string) *repeated {
	return &repeated{block: bytes.Repeat([]byte(unit), bufferSize/len(unit)+2), unit: int64(len(unit))}
}

func (r *repeated) ReadAt(p []byte, offset int64) (int, error) {
	r.read += int64(len(p))
	return copy(p, r.block[offset%r.unit:]), nil
}

var extremes = map[string]string{
	"text": "ok  \texample.test/widgets/parser\t0.012s  and some more words to fill a line\n", "empty lines": "\n", "short lines": "y\n", "one line": "x",
	"colours": "\x1b[31ma\x1b[32mb", "progress": "50%\r", "open strings": "\x1b]", "invalid": "\xff",
}

func TestAnyLargeLogHasASmallIndexAndBoundedWindows(t *testing.T) {
	for name, unit := range extremes {
		size := int64(256 << 20)
		if testing.Short() {
			size = 1 << 20
		} else if name != "empty lines" && name != "one line" {
			size = 16 << 20
		}
		x, log := &Index{}, repeat(unit)
		must.Do(t, x.Extend(t.Context(), log, size-100))
		log.read = 0
		must.Do(t, x.Extend(t.Context(), log, size))
		if log.read > 200 || x.Memory() > size/300 {
			t.Errorf("%s: 100 more bytes took a read of %d, and the index takes %d", name, log.read, x.Memory())
		}
		if lines, known := map[string]int64{"empty lines": size, "short lines": size / 2, "one line": size / maxWidth}[name]; known {
			must.Equal(t, name, x.Lines(), lines)
		}
		if last := must.Get(x.Window(log, x.Lines(), 9)); len(last) != 1 || log.read > 2*maxLength {
			t.Errorf("%s: the last line came as %d, from %d bytes", name, len(last), log.read)
		}
		shown, spans := 0, 0
		log.read = 0
		for _, l := range must.Get(x.Window(log, 1, 2000)) {
			shown, spans = shown+len(textOf(l)), spans+len(l.Spans)
		}
		if shown > windowText+4*maxWidth || spans > windowSpans+maxWidth || log.read > windowRead+2*maxLength {
			t.Errorf("%s: a window has %d bytes in %d spans, from %d bytes", name, shown, spans, log.read)
		}
	}
}

func TestWorkThatIsCutShortGoesOnWhereItStopped(t *testing.T) {
	log := strings.NewReader(strings.Repeat("nothing to see\n", 20_000) + strings.Repeat("é", 300) + "the \x1b[1mNee\x1b[0mdle" + strings.Repeat("z", 300))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	x, rounds := &Index{}, 0
	for errors.Is(x.Extend(ended, log, log.Size()), context.Canceled) {
		rounds++
	}
	if rounds < 5 || x.Lines() != 20_001 {
		t.Fatalf("%d lines after %d rounds", x.Lines(), rounds)
	}
	found := Found{Next: 1}
	for rounds = 0; found.Next != 0; rounds++ {
		found = must.Get(x.Search(ended, log, "nEEDLE", found.Next, 10))
	}
	if want := "…" + strings.Repeat("é", 56) + "the Needle" + strings.Repeat("z", 134) + "…"; rounds < 4 || !slices.Equal(found.Matches, []Match{{20_001, want}}) {
		t.Errorf("found %v in %d rounds", found, rounds)
	}
}

func TestALogThatHasShrunkIsAnErrorAndThenReadAgain(t *testing.T) {
	x, _ := indexOf(strings.Repeat("line\n", 100))
	short := strings.NewReader("other\n")
	if _, err := x.Window(short, 50, 1); err == nil {
		t.Error("lines came from a file that lacks them")
	}
	must.Do(t, x.Extend(t.Context(), short, short.Size()))
	must.Equal(t, "the lines", sketch(all(x, short)), "other|")
}

func BenchmarkLog(b *testing.B) {
	const size = 16 << 20
	for name, unit := range extremes {
		x, log := &Index{}, repeat(unit)
		b.Run("index/"+name, func(b *testing.B) {
			for b.SetBytes(size); b.Loop(); {
				*x = Index{}
				must.Do(b, x.Extend(b.Context(), log, size))
			}
		})
		b.Run("search/"+name, func(b *testing.B) {
			must.Do(b, x.Extend(b.Context(), log, size))
			for b.SetBytes(size); b.Loop(); {
				must.Get(x.Search(b.Context(), log, "needle", 1, 1))
			}
		})
	}
}
