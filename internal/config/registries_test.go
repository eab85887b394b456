package config

import (
	"fmt"
	"os"
	"regexp"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestRegistries(t *testing.T) {
	c := must.Get(load(t, `registries:
  go: [https://A.example.test:443/go/, https://b.example.test, "https://a.example.test/go "]
  go_checksums: https://sum.example.test
  cargo: sparse+https://a.example.test/api/rustRemoteRepositoryCache2/`))
	must.Equal(t, "registries", fmt.Sprint(c.Registries),
		"map[cargo:[https://a.example.test/api/rustRemoteRepositoryCache2] go:[https://a.example.test/go https://b.example.test] go_checksums:[https://sum.example.test]]")

	for text, want := range map[string]string{
		"npm: []":                            "npm has no address",
		"npm:":                               "npm has no address",
		"docker: https://a.example.test":     `is called "containers"`,
		"go: https://a.example.test/,direct": "item of a list",
		"pip: https://10.0.0.1/simple":       "egress.resolve",
		"pip: https://u:p@a.example.test":    "bind a secret",
		"npm: https://a.example.test/0a1b2c3d4e5f6a7b8c9d/npm":  "seems to hold a token",
		"git: [https://a.example.test, https://b.example.test]": "git takes one address",
	} {
		_, err := load(t, "registries:\n  "+text)
		must.Fail(t, err, want)
	}
}

func TestRegistriesPageIsTrue(t *testing.T) {
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(string(must.Get(os.ReadFile("../../docs/registries.md"))))
	must.Equal(t, "kinds", len(must.Get(load(t, example[1])).Registries), 6)
}
