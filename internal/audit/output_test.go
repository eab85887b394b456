package audit

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestCellsThatASpreadsheetWouldRun(t *testing.T) {
	for cell, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1",
		"  =1": "'  =1", "\t=1": "' =1", "\u00a0\ufeff=1": "'\u00a0\ufeff=1", `"=1"`: `'"=1"`, "\x1b[m=1": "'=1",
		"\r=1": `\n=1`, "\x00=1": `\x00=1`, "a;=1": "a;'=1", `a", =1`: `a",' =1`,
		"a=b": "a=b", "npm:@a/b@1-2": "npm:@a/b@1-2", "": "",
	} {
		must.Equal(t, cell, inertCell(cell), want)
	}
}

func FuzzA26RowsAreInertInEveryFormat(f *testing.F) {
	f.Add("=cmd|' /C calc'!A0")
	f.Add("\"\r\n\t@x;-1,\x1b]0;t\a\u202e\u009b\xff")
	formula := regexp.MustCompile(`(^|[,;\n])[\s"]*[-=+@]`)
	f.Fuzz(func(t *testing.T, s string) {
		a := Attempt{Job: s, Name: s, Repository: s, Commit: s, Trust: s}
		a.Author.Login = s
		result := Result{Rows: []Row{{Attempt: a, Hosts: []HostUse{{Host: s}}, Packages: []PackageUse{{Preset: s}}, Log: &LogMatch{Text: s}}}}
		list := FindingList{Findings: []Finding{{Attempt: a, Host: s, Message: s}}}
		for _, page := range []interface {
			WriteCSV(io.Writer) error
			WriteJSONLines(io.Writer) error
		}{result, list} {
			var table, lines strings.Builder
			must.Do(t, errors.Join(page.WriteCSV(&table), page.WriteJSONLines(&lines)))
			rows, err := csv.NewReader(strings.NewReader(table.String())).ReadAll()
			must.Do(t, err)
			must.Equal(t, "rows and lines", len(rows) == 2 && strings.Count(table.String()+lines.String(), "\n") == 3 && json.Valid([]byte(lines.String())), true)
			must.Equal(t, "a formula", formula.FindString(table.String()), "")
			must.Equal(t, "a control character", strings.IndexFunc(table.String()+lines.String(), func(r rune) bool {
				return r != '\n' && r != 0x7f && unicode.In(r, unicode.Cc, unicode.Bidi_Control)
			}), -1)
		}
	})
}
