package config

import (
	"fmt"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestWebSettings(t *testing.T) {
	c := must.Get(Parse("f", "/etc", []byte(`
web:
  public: false
  operators:
    - ada#12   # on call
    - 5000000000
  auditors: "@grace#13"
  max_streams: 3
  trusted_proxies: [127.0.0.1, "::ffff:10.0.0.1", 10.1.2.3/16]
`)))
	must.Equal(t, "web", fmt.Sprint(c.Web), "{false [12 5000000000] [13] 3 16 [127.0.0.1/32 10.0.0.1/32 10.1.0.0/16]}")

	for file, want := range map[string]string{
		"web: {operators: [ada]}":                                       "gh api users/ada --jq .id",
		"web:\n  auditors:\n  - ada #12":                                `write "ada#ID"`,
		"web: {operators: [0]}":                                         "no numeric id",
		"web: {operators: ['ada#-1']}":                                  "no numeric id",
		"web: {operators: [ada#1], auditors: [1]}":                      "both an operator and an auditor",
		"web: {trusted_proxies: [proxy.example.test]}":                  "not an IP address",
		"web: {trusted_proxies: [0.0.0.0/0]}":                           "claim any address",
		"web: {max_streams: 0}":                                         "max_streams",
		"github: {client_id: 1234}":                                     "neither the App ID",
		"github: {client_id: abcdef0123456789abcdef0123456789abcdef01}": "nor the client secret",
	} {
		_, err := Parse("f", "/etc", []byte(file))
		must.Fail(t, err, want)
		must.Lack(t, err.Error(), "abcdef0123")
	}
}

func TestHalfASignInStopsTheStart(t *testing.T) {
	check := func(file string) string { return must.Get(Parse("f", "/etc", []byte(file))).CheckServe().Error() }
	must.Lack(t, check(""), "client", "public_url")
	must.Contain(t, check("github: {client_id: Iv1.a}"), "no github.client_secret_file", "no public_url")
	must.Contain(t, check("github: {client_secret_file: s}"), "no github.client_id")
}

func TestClientSecretAsEditorsSaveIt(t *testing.T) {
	file := t.TempDir() + "/secret"
	must.Equal(t, "secret", must.Get(GitHub{ClientSecretFile: must.Write(t, file, "\ufeff abc\r\n")}.ClientSecret()), "abc")
	for _, content := range []string{"\n", "id\nsecret\n"} {
		_, err := GitHub{ClientSecretFile: must.Write(t, file, content)}.ClientSecret()
		must.Fail(t, err, "must hold one line")
	}
}

func TestLifetimes(t *testing.T) {
	for written, want := range map[string]time.Duration{"Never": 0, "30m": 30 * time.Minute, "90d": 90 * 24 * time.Hour, "2 weeks": 14 * 24 * time.Hour} {
		must.Equal(t, written, must.Get(ParseLifetime(written)), want)
	}
	for _, written := range []string{"", "0", "0s", "-1h", "90", "soon"} {
		_, err := ParseLifetime(written)
		must.Fail(t, err, "or write never")
	}
}
