package annotate

import (
	"archive/tar"
	"cmp"
	"encoding/xml"
	"io"
	"path"
	"slices"
	"strings"
)

const (
	// maxCases is how many failed cases are placed. The rest are only counted.
	maxCases = 2000
	// maxSearched is how much of each end of a failure's text is searched for places.
	maxSearched = 8 << 10
)

// junitLimits bounds what is read: bytes in all, bytes of one file, and files.
type junitLimits struct{ total, file, files int64 }

var maxJUnit = junitLimits{total: 64 << 20, file: 16 << 20, files: 10_000}

// classExtensions are those of the languages whose class names follow their paths.
var classExtensions = []string{".py", ".java", ".kt", ".scala", ".groovy", ".cs", ".php", ".rb"}

type junitReader struct {
	*collector
	// inLog is where the log already gave failures, which the same tests would repeat here.
	inLog map[place]bool
	cases int
}

type testCase struct {
	name, class, file string
	line              int
	failed            bool
	message           string
	text              []byte
}

func (c *collector) readJUnitTar(r io.Reader, limits junitLimits) {
	j := junitReader{collector: c, inLog: map[place]bool{}}
	for _, a := range c.kept[Failure] {
		j.inLog[place{path: a.Path, line: a.StartLine}] = true
	}
	archive := tar.NewReader(io.LimitReader(r, 2*limits.total))
	// Counted as read, since the holes of a sparse file take no room in the stream.
	left := limits.total
	for range limits.files {
		if _, err := archive.Next(); err != nil || left == 0 {
			return
		}
		data, _ := io.ReadAll(io.LimitReader(archive, min(left, limits.file)))
		left -= int64(len(data))
		j.readFile(data)
	}
}

func (j *junitReader) readFile(data []byte) {
	var c testCase
	var suiteFile string
	inCase, inFailure := false, false
	for token := range tokens(data) {
		switch t := token.(type) {
		case xml.StartElement:
			switch t.Name.Local {
			case "testsuite":
				suiteFile = attribute(t, "file")
			case "testcase":
				c = testCase{name: attribute(t, "name"), class: attribute(t, "classname"), file: cmp.Or(attribute(t, "file"), suiteFile), line: number(attribute(t, "line"))}
				inCase, inFailure = true, false
			case "failure", "error":
				if inFailure = inCase && !c.failed; inFailure {
					c.failed, c.message = true, attribute(t, "message")
				}
			}
		case xml.CharData:
			if inFailure {
				c.text = append(c.text, t...)
			}
		case xml.EndElement:
			switch t.Name.Local {
			case "failure", "error":
				inFailure = false
			case "testcase":
				j.addCase(c)
				c, inCase, inFailure = testCase{}, false, false
			}
		}
	}
	j.addCase(c) // of a file that breaks off
}

func attribute(e xml.StartElement, name string) string {
	for _, a := range e.Attr {
		if a.Name.Local == name {
			return strings.TrimSpace(head(a.Value, 2*maxMessage))
		}
	}
	return ""
}

func head(s string, limit int) string { return strings.Clone(s[:min(len(s), limit)]) }

func (j *junitReader) addCase(c testCase) {
	if !c.failed {
		return
	}
	if j.cases++; j.cases > maxCases {
		j.leftOut++
		return
	}
	if len(c.text) > 2*maxSearched {
		c.text = slices.Concat(c.text[:maxSearched], []byte("\n"), c.text[len(c.text)-maxSearched:])
	}
	body := strings.TrimSpace(string(c.text))
	at := j.place(c, body+"\n"+c.message)
	if j.inLog[at] {
		return
	}
	if at.path == "" {
		at = j.tree.jobFile()
	}
	if !strings.HasPrefix(body, c.message) && !strings.Contains(body, ": "+c.message) {
		body = c.message + "\n\n" + body
	}
	title := c.name
	if c.class != "" && !strings.HasPrefix(c.name, c.class) {
		title = c.class + ": " + c.name
	}
	j.add(at.annotation(Failure, title, body))
}

// place prefers the line of the test's own file that the text names, which is the assertion that failed.
func (j *junitReader) place(c testCase, text string) place {
	stated := j.tree.find(c.file)
	own := cmp.Or(stated, j.classFile(c.class))
	var first place
	for _, at := range placesIn(text) {
		switch {
		case own != "" && at.path == path.Base(own): // Java's stacks give base names
			at.path = own
		case path.Ext(at.path) == ".go":
			at.path = j.tree.inPackage(head(c.class, maxPath), at.path)
		default:
			at.path = j.tree.find(at.path)
		}
		if own != "" && at.path == own {
			return at
		}
		if first.path == "" {
			first = at
		}
	}
	if first.path == "" || (stated != "" && c.line > 0) {
		return place{path: own, line: c.line}
	}
	return first
}

// classFile finds the file of "tests.test_slug.TestSlug" or "org.example.CartTest$Empty", or of a class name that is a path.
func (j *junitReader) classFile(class string) string {
	if file := j.tree.find(class); file != "" && path.Ext(class) != "" {
		return file
	}
	class, _, _ = strings.Cut(class, "$")
	name := strings.NewReplacer(".", "/", `\`, "/").Replace(class)
	for range 3 {
		for _, extension := range classExtensions {
			if file := j.tree.find(name + extension); file != "" {
				return file
			}
		}
		name = path.Dir(name)
	}
	return ""
}

// placesIn finds each "path.ext:line", and Python's `"path.ext", line N`, in a stack trace.
func placesIn(text string) []place {
	const most = 100
	var places []place
	text = strings.NewReplacer(`", line `, ":", ":line ", ":", "file://", "").Replace(text)
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"'()<>`, r) }) {
		if at, _, ok := cutPlace(word); ok && path.Ext(at.path) != "" {
			if places = append(places, place{path: at.path, line: at.line}); len(places) == most {
				break
			}
		}
	}
	return places
}
