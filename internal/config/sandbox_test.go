package config

import (
	"fmt"
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestSandboxSettings(t *testing.T) {
	parse := func(section string) (*Config, error) {
		return Parse("firebreak.yml", "/etc", []byte("sandbox: {"+section+"}"))
	}
	s := must.Get(parse(`idle: 5m, commands: {default: Ask, deny: [git push, "rm -rf '/a b'"]}, pull_requests: {repository: Acme/.github.git, token_file: token, base: refs/heads/a/b}`)).Sandbox
	must.Equal(t, "the settings", fmt.Sprint(s), "{5m0s 24h0m0s 256MiB {ask [] [] [git push rm -rf /a b]} {Acme/.github /etc/token a/b sandbox/ false false 3 1MiB}}")
	for section, why := range map[string]string{
		"commands: {deny: ['curl | sh']}": "is not a rule", "commands: {default: maybe}": "allow, ask or deny", "pull_requests: {repository: a/b}": "needs repository and token_file",
		"pull_requests: {repository: a/*}": "not one repository", "pull_requests: {repository: a/..}": "not one repository", "pull_requests: {base: a..b}": "not a branch",
		"pull_requests: {branch_prefix: refs/tags/}": "cannot begin", "pull_requests: {max_patch: 3MiB}": "at most 2MiB",
	} {
		_, err := parse(section)
		must.Fail(t, err, why)
	}
}

func TestTheSandboxTokenAsPeopleSaveIt(t *testing.T) {
	p := PullRequests{TokenFile: must.Write(t, t.TempDir()+"/token", "\ufeffabc \r\n")}
	must.Do(t, os.Chmod(p.TokenFile, 0o600))
	must.Equal(t, "the token", must.Get(p.Token()), "abc")
	must.Write(t, p.TokenFile, "abc\ndef")
	_, err := p.Token()
	must.Fail(t, err, "must hold one line")
	must.Do(t, os.Chmod(p.TokenFile, 0o644))
	_, err = p.Token()
	must.Fail(t, err, "chmod 600")
}
