package setup

import (
	"io"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestPublicAddress(t *testing.T) {
	hub := config.Default().GitHub
	for typed, want := range map[string]string{
		"CI.example.test.":                   "https://ci.example.test",
		"HTTPS://ci.example.test:8443/":      "https://ci.example.test:8443",
		"https://example.test/ci/webhook/":   "https://example.test/ci",
		"bücher.example.test":                "https://xn--bcher-kva.example.test",
		"https://[2001:db8::1]:8443/webhook": "https://[2001:db8::1]:8443",
	} {
		must.Equal(t, typed, must.Get(parsePublicURL(typed, hub)), want)
	}
	for typed, want := range map[string]string{
		"LocalHost.:8080": "localhost", "a.localhost": "localhost", "127.0.0.2": "localhost", "[::1]": "localhost", "[::ffff:127.0.0.1]": "localhost",
		"0.0.0.0": "localhost", "127.1": "IP address", "10.0.0.1": "private", "http://ci.example.test": "https://",
		"ci.example.test:99999": "port", "me@ci.example.test": "no user", "ci.example.test/#": "no user", "a;b.test": "not a host name", "https://": "not a host name",
	} {
		_, err := parsePublicURL(typed, hub)
		must.Fail(t, err, want)
	}
	must.Equal(t, "beside an Enterprise Server", must.Get(parsePublicURL("10.0.0.1", config.GitHub{URL: "https://git.example.test"})), "https://10.0.0.1")
}

// Any answer is refused, or comes back from the file as it was given and changes nothing else.
func FuzzAnswers(f *testing.F) {
	for _, seed := range []string{"a", `"'\`, "a: #b", "x\napproval: never", "*a &b !c", "null", "é\u2028\ufeff\uffff😀", "\xff", strings.Repeat("long  words ", 30) + "."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, answer string) {
		for _, a := range []Answers{{StateDir: "/" + answer}, {Repositories: answer}, {PublicURL: "ci.example.test/" + answer}, {EgressCeiling: answer}, {AllowImages: answer}, {Actions: "acme/" + answer}} {
			if a.PublicURL == "" {
				a.PublicURL = "ci.example.test"
			}
			d := must.Get(newDraft("/firebreak.yml", nil))
			if (&session{Options: Options{Answers: a}, console: &console{out: io.Discard}}).interview(t.Context(), d) != nil {
				must.Equal(t, "a plain folder is refused", a.StateDir != "" && checkText(a.StateDir) == nil, false)
				continue
			}
			c := must.Get(config.Parse("written", "/", d.text))
			must.Equal(t, "approval", c.Approval, config.ApproveFirstTime)
			must.Equal(t, "host", must.Get(url.Parse(c.PublicURL)).Host, "ci.example.test")
			if a.StateDir != "" {
				must.Equal(t, "state_dir", c.StateDir, filepath.Clean(strings.TrimSpace(a.StateDir)))
			}
		}
	})
}

func TestFilesWithNoSettingsCanBeEdited(t *testing.T) {
	for _, text := range []string{"", "# Mine.", "---\n", "{}", "tls:\ngithub:\n", "\xff\xfe#\x00\n\x00"} {
		d := must.Get(newDraft("/firebreak.yml", []byte(text)))
		must.Do(t, d.set(setting{key: "tls.acme"}))
		must.Do(t, d.set(setting{key: "github.app_id", value: bare("5")}))
		must.Equal(t, "app_id", d.config.GitHub.AppID, 5)
		must.Equal(t, "the comment", strings.Count(string(d.text), "# Mine."), strings.Count(text, "# Mine."))
	}
}
