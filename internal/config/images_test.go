package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestA19ImagePatterns(t *testing.T) {
	// In the table, R is a registry, HOME the default one, and @A and @B are digests.
	expand := strings.NewReplacer("R", "r.example.test", "HOME", name.DefaultRegistry, "@A", "@sha256:"+strings.Repeat("a", 64), "@B", "@sha256:"+strings.Repeat("b", 64)).Replace
	const notGolang = "golang2 golang/x evil/golang library/golang/x R/golang R/library/golang HOME.example.test/library/golang golang:5000/x golang.example.test/x"
	for _, c := range []struct{ pattern, allowed, denied string }{
		{"golang:*", "default golang golang:1.26 library/golang:1 HOME/golang:1 HOME/library/golang golang@A golang:1@A", notGolang},
		{"golang", "golang golang:1.26 golang@A", notGolang},
		{"HOME/library/golang:1.*", "golang:1.26", "golang golang:2.1 golang@A golang:1.26@A"},
		{"golang:latest", "golang", "golang:1"},
		{"golang:1.26@A", "golang@A golang:9@A", "golang:1.26 golang@B node@A"},
		{"go*", "golang:1", "go.example.test/x golang/x go:5000/x"},
		{"*:*", "golang:1", "evil/golang R/x R:5000/x"},
		{"*/tool", "team/tool", "R/tool localhost/tool a/b/tool"},
		{"*/*", "golang team/tool", "R/x localhost/x"},
		{"R/team/*", "R/team/a R/team/a/b:1 r.EXAMPLE.test/team/a@A", "R/team R/team2/a R:5000/team/a xR/team/a R.example.test/team/a x.R/team/a R/team/../x/y team/a"},
		{"R/*", "R/a R/a/b/c", "R:444/a a"},
		{"R/*-ci:v*", "R/go-ci:v1", "R/a/go-ci:v1 R/go-ci/a:v1 R/go-ci"},
		{"*.R/*", "a.R/x a.b.R/x/y", "R/x aR/x a.R:5000/x a.R.example.test/x evil.test/a.R/x"},
		{"R:*/a", "R:5000/a", "R/a R.example.test:1/a"},
		{"[::1]:5000/a", "[::1]:5000/a", "1:5000/a"},
		{"*", "golang a/b/c R:5000/a@A", "/etc/passwd ./x.tar " + "sha256:" + strings.Repeat("a", 64)},
		{"default", "default", "golang"},
	} {
		config, err := Parse("firebreak.yml", "/etc", fmt.Appendf(nil, "images: {allow: [%q]}", expand(c.pattern)))
		must.Do(t, err)
		for want, names := range map[bool]string{true: c.allowed, false: c.denied} {
			for _, image := range strings.Fields(names) {
				must.Equal(t, c.pattern+" allows "+image, config.Images.Allows(expand(image)), want)
			}
		}
	}
	must.Equal(t, "with no patterns", Default().Images.Allows("golang"), false)
}

func TestImageSettings(t *testing.T) {
	for setting, want := range map[string]string{
		`allow: ["r.example.*/x"]`:            "only before the first dot",
		`allow: ["*example.test/x"]`:          "only before the first dot",
		`allow: ["r.example.test/**"]`:        "already covers",
		`allow: ["https://r.example.test/*"]`: "scheme",
		`allow: ["golang:1.2[56]"]`:           `write one like "golang:*"`,
		`allow: ["golang, node"]`:             "lower-case letters",
		`allow: ["golang@sha256:*"]`:          "64 lower-case hex",
		`allow: ["r.example.test/"]`:          "write one like",
		`plain_http: ["http://r.test"]`:       "not a registry's host",
		`registry_mirror: r.example.test`:     "write a URL",
	} {
		_, err := Parse("firebreak.yml", "/etc", []byte("images: {"+setting+"}"))
		must.Fail(t, err, want)
	}
	c, err := Parse("firebreak.yml", "/etc", []byte(`images: {allow: [a], registry_mirror: "https://m.example.test/", credentials_file: logins.json,
  plain_http: ["R.example.test:5000"], refresh: 1h, pull_timeout: 5m, keep: 1MiB}`))
	must.Do(t, err)
	must.Equal(t, "settings", fmt.Sprint(c.Images.Registries()), "{[a] https://m.example.test /etc/logins.json [r.example.test:5000] 1h0m0s 5m0s 1048576}")
}
