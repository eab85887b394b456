package secrets

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// These are put together here, so that no scanner takes this file for a leak.
var (
	filler = strings.Repeat("Q7", 32)
	begin  = "-----BEGIN RSA PRIVATE" + " KEY-----"
)

func TestTheUsualPlacesAreKnownByName(t *testing.T) {
	for name, want := range map[string]string{
		"/home/a/.ssh/config": "/home/a/.ssh", "x/.AWS/credentials": "x/.AWS", ".env": ".env", "web/.env.production": "web/.env.production", "prod.env": "prod.env",
		"deploy/id_ed25519": "deploy/id_ed25519", "a.p12": "a.p12", ".config/gh/hosts.yml": ".config/gh", ".kube/config": ".kube/config",
		".env.example": "", ".env/bin/python": "", "id_rsa.pub": "", "ssh/main.go": "", ".config/app": "", "config": "", ".envrc.md": "",
	} {
		must.Equal(t, name, Named(name), want)
	}
}

func TestAKeyIsKnownUnderAnyName(t *testing.T) {
	for content, want := range map[string]bool{
		begin + "\n" + filler: true, "\ufeff" + begin + "\r\n" + filler: true, `{"key": "` + begin + `\n` + filler: true,
		begin + "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n" + filler: true,
		`const header = "` + begin + `"`:                                          false, "-----BEGIN CERTIFICATE-----\n" + filler: false,
	} {
		must.Equal(t, content, InFile("notes.txt", []byte(content)), want)
	}
	must.Equal(t, "a login", InFile("a/.npmrc", []byte("//registry.example.test/:_authToken=abc")), true)
	must.Equal(t, "a variable", InFile("a/.npmrc", []byte("//registry.example.test/:_authToken=${TOKEN}")), false)
}

func TestOnlyASecretThatIsNewCounts(t *testing.T) {
	const own = "the host's own secret"
	f := Finder{mask.New(own)}
	for _, secret := range []string{
		own, base64.StdEncoding.EncodeToString([]byte("x" + own)), begin + "\n" + filler, "ghp_" + filler, "github_pat_" + filler, "glpat-" + filler, "AKIA" + filler[:16],
		"AWS_SECRET_ACCESS_KEY=" + filler, "AIza" + filler, "xoxb-1" + filler, "sk_live_" + filler, "npm_" + filler[:36], "sk-ant-" + filler,
	} {
		text := "a = '" + secret + "'"
		must.Equal(t, secret+" is found", f.Added([]byte("other"), []byte(text)) != "", true)
		must.Equal(t, secret+" was there before", f.Added([]byte(text), []byte("more\n"+text)), "")
		must.Equal(t, secret+" once it is redacted", f.Added(nil, []byte(f.Redact(text))), "")
	}
	const harmless = "ghp_short, laughs_" + "at_a_name_that_is_long_enough_to_be_a_token, AKIAIOSFODNN7" + "EXAMPLE"
	must.Equal(t, "harmless text", f.Added(nil, []byte(harmless))+f.Redact(harmless), harmless)
}

func TestValuesOfAFile(t *testing.T) {
	const secret = "0123456789abcdef"
	for _, content := range []string{"export KEY=\"%s\"\r\n", "KEY=%s # note", "machine h login u password %s", "https://u:%s@example.test", "h:5432:d:u:%s", begin + "\n%s==\n"} {
		f := Finder{mask.New(Values([]byte("# a comment that is long\nA_SETTING_WITH_A_LONG_NAME=development\n" + fmt.Sprintf(content, secret)))...)}
		const harmless = "a comment that is long, A_SETTING_WITH_A_LONG_NAME=development "
		must.Equal(t, content, f.Redact(harmless+secret), harmless+strings.Repeat("*", len(secret)))
	}
}
