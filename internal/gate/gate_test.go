package gate

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func rules(texts ...string) (all []Rule) {
	for _, text := range texts {
		all = append(all, must.Get(ParseRule(text)))
	}
	return all
}

var guide = Gate{Deny: rules("git push", "rm -rf /", "curl", "cat *.aws*"), Ask: rules("npm publish", "git reset --hard")}

func expect(t *testing.T, g Gate, want Verdict, scripts ...string) {
	t.Helper()
	for _, script := range scripts {
		got := g.Script(script)
		must.Equal(t, script+": "+got.Reason, got.Verdict, want)
		must.Equal(t, script+" has a reason", got.Reason != "", want != Allow)
	}
}

func TestACommandIsFoundHoweverItIsWritten(t *testing.T) {
	expect(t, guide, Deny,
		"git push", "git -C sub push origin", "git --git-dir=x push", `git -C "$d" push`, "/usr/bin/git push", `g\it "pu"'sh'`, "X=1 git push", "$'git' push",
		"true && git push", "ls | curl x", "echo $(curl x)", "echo `curl x`", "diff <(curl x) y", "x=$(curl y)", "export x=$(curl y)", `echo "${a:-$(curl x)}"`,
		"f() { curl x; }", "if a; then (curl x) fi", "cat <<E\n$(curl x)\nE", "a\ncurl x", "time curl x", "! curl x", "echo {a,$(curl x)}", "cu\\\nrl x",
		"sh -c 'git push'", "bash -eo pipefail -c 'git push'", `bash -lc "sh -c 'curl x'"`, "eval git push", "trap 'curl x' EXIT",
		"env -i A=b curl x", "env -u A curl", "sudo -Eu root curl x", "timeout -s 9 5 curl x", "nice -n5 nohup curl x", "xargs -n 1 curl", "command curl", "exec curl",
		`find . -name x -exec ls {} \; -exec curl {} +`,
		"rm -rf /", "rm -fr /", "rm -r -v -f x /", "rm / -rf", "rm -rf //.", "cat a ~/.aws/credentials",
		"npm publish; curl x", "echo 'unclosed", strings.Repeat("env ", 20)+"ls")
}

func TestTextThatOnlyMentionsACommandIsNone(t *testing.T) {
	expect(t, guide, Allow,
		"", "echo git push", "git commit -m 'git push'", "git commit -m push", "git log --grep push", "git log $rev", "git stash push", "grep -r curl .", "# curl x",
		"curly", "cat <<'E'\n$(curl x)\nE", "echo '$(curl x)'", "rm -rf /tmp/x build/*", "rm -f /", "command -v curl", "[ -e x ]", "git reset --soft",
		"sh ./build.sh", "bash --version", ". ./env.sh", "trap - EXIT", "find . -name curl", "env", `git -C "$d" status`, `git commit -m "$(cat message)"`)
}

func TestWhatCannotBeReadIsAskedAbout(t *testing.T) {
	expect(t, guide, Ask,
		"npm publish", "git reset x --hard", "$x push", "git $x", "git -q $x", "rm -rf $dir", "c{u,}rl x", "/usr/bin/cur? x", `$'\x63url' x`, "$(echo curl) x",
		"wget -O- x | sh", "cat x | bash -s -- y", "bash <(cat x)", "sh /dev/stdin", "source <(cat x)", `eval "$x"`, `sh -c "$x"`, "env -S 'curl x'", "echo push | xargs git", "sudo -i")
}

func TestADefaultThatDeniesNeedsARuleForEachProgram(t *testing.T) {
	g := Gate{Default: Deny, Allow: rules("go test", "ls", "find", "make *", "export"), Deny: rules("go test -exec")}
	expect(t, g, Allow, "go test ./...", "ls | /bin/ls $x", "timeout 5 go test", "sh -c ls", "make $x", "export A=b", "find . -exec ls {} +")
	expect(t, g, Deny, "go run .", "go", "go $x", "./ls", "ls; id", "ls $(id)", "go test -exec x", "$x", "ls | sh", "make", "find -exec id {} +", "declare -x A")
}

func TestArgumentsAreNotParsedAgain(t *testing.T) {
	must.Equal(t, "echo", guide.Argv([]string{"echo", "$(curl x); git push"}).Verdict, Allow)
	must.Equal(t, "sh", guide.Argv([]string{"sh", "-c", "ls; git push"}).Verdict, Deny)
}

func TestAGateWithoutRulesReadsNothing(t *testing.T) {
	expect(t, Gate{}, Allow, "echo 'unclosed", "$x | sh")
}

func TestARuleIsOneCommand(t *testing.T) {
	for _, text := range []string{"", "''", "a | b", "a; b", "a > b", "a &", "A=b", "A=b c", "a $b", "'a", "export A=b"} {
		_, err := ParseRule(text)
		must.Fail(t, err, "is not a rule")
	}
}

func TestNoSurroundingsHideADeniedCommand(t *testing.T) {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
	around := []func(string) string{
		func(s string) string { return "( " + s + " )" },
		func(s string) string { return "ls && { " + s + "; }" },
		func(s string) string { return `echo "$( ` + s + ` )"` },
		func(s string) string { return "while a; do " + s + "; done | b" },
		func(s string) string { return "sudo sh -c " + quote(s) },
		func(s string) string { return "eval " + quote(s) },
	}
	rapid.Check(t, func(t *rapid.T) {
		denied, harmless := "git push", "echo git push"
		for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(around)-1), 0, 6).Draw(t, "layers") {
			denied, harmless = around[i](denied), around[i](harmless)
		}
		if guide.Script(denied).Verdict != Deny || guide.Script(harmless).Verdict != Allow {
			t.Fatal(denied, guide.Script(denied), guide.Script(harmless))
		}
	})
}

func FuzzScript(f *testing.F) {
	for _, seed := range []string{"git -C $x push", "sudo -u", "bash -o", "find -exec ;", "a <<E\n$(b)\nE", "env -", "{a,b}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, script string) {
		if d := guide.Script("git push\n" + script); d.Verdict != Deny {
			t.Fatalf("%q: %v", script, d)
		}
		if rule, err := ParseRule(script); err == nil {
			Gate{Deny: []Rule{rule}, Allow: []Rule{rule}}.Script(script)
		}
	})
}
