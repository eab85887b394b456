package preset

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestParseAddress(t *testing.T) {
	for in, want := range map[string]string{
		"  sparse+HTTPS://Registry.Example.Test:443/Index/ \r\n": reg + "/Index",
		"http://registry.example.test:8080":                      "http://registry.example.test:8080",
		reg + "/projects/a%2Fb/npm":                              reg + "/projects/a%2Fb/npm",
		"registry.example.test":                                  "does not start with",
		"https://me:secret@registry.example.test":                "bind a secret",
		reg + "/?token=secret":                                   "bind a secret",
		"https://192.0.2.1":                                      "egress.resolve",
		reg + "/a/../b":                                          "only dots",
		reg + ":0":                                               "port",
	} {
		a, err := ParseAddress(in)
		if (err == nil && a.String() != want) || (err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "me:secret"))) {
			t.Errorf("%q gave %v, %v; want %s", in, a, err, want)
		}
	}
}

func TestParseRepository(t *testing.T) {
	for in, want := range map[string]Repository{
		" acme/lib.git/ ": "acme/lib", reg + "/a/b/c.git": reg + "/a/b/c",
		"": "", "acme/*": "", "acme/../lib": "", "git@git.example.test:acme/lib": "", "ssh://git.example.test/a": "", reg: "", "a/b, c/d": "",
	} {
		if got, err := ParseRepository(in); got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v", in, got, err)
		}
	}
}

func TestExpand(t *testing.T) {
	a, _ := ParseAddress(reg + "/a")
	b, _ := ParseAddress(store)
	got, err := Expand([]Want{{Kind: Pip}, {Kind: Pip}, {Git, []Repository{"acme/lib", store + "/x"}}}, Addresses{Pip: {a, b}, Git: {a, b}, Go: {a}})
	if want := fmt.Sprintf("[{pip %s} {pip %s} {git %[1]s/acme/lib} {git %[2]s/x}]", a, b); err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
	for _, w := range []Want{{Kind: NPM}, {Git, []Repository{"acme/lib"}}} {
		if _, err := Expand([]Want{w}, Addresses{Go: {a}}); !errors.Is(err, NoAddress{w.Kind}) {
			t.Errorf("%s gave %v", w, err)
		}
	}
}
