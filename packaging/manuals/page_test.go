package main

import (
	"os"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestManualsCoverTheCommands(t *testing.T) {
	share := t.TempDir()
	must.Do(t, writeAll(share, "2026-01-02"))
	for name, texts := range map[string][]string{
		"man/man1/firebreak.1": {
			".TH FIREBREAK 1 2026-01-02", `.SS "firebreak audit key rotate"`, `\fB\-o, \-\-output\fR \fIFILE\fR`, `\fB\-\-role\fR`, "(default 1m0s)",
		},
		"bash-completion/completions/firebreak":    {"complete -o default -F __start_firebreak firebreak"},
		"zsh/vendor-completions/_firebreak":        {"#compdef firebreak"},
		"fish/vendor_completions.d/firebreak.fish": {"complete -c firebreak"},
	} {
		must.Contain(t, string(must.Get(os.ReadFile(share+"/"+name))), texts...)
	}
}
