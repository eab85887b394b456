package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const opening = `.TH FIREBREAK 1 %s Firebreak
.nh
.ad l
.SH NAME
firebreak \- %s
.SH SYNOPSIS
.B firebreak
.I command
.RI [ flags ]
.SH DESCRIPTION
Firebreak is a GitHub App that runs strangers' pull requests, each job in a Firecracker microVM that reaches only what the default branch allows.
On a new host, begin with
.BR "sudo firebreak setup" .
The flags of a group of commands, such as \fBjobs\fR, apply to each command in it.
.SH COMMANDS
`

const closing = `.SH EXIT STATUS
0 for success, 1 for a failure, and 2 for wrong usage, unless the command says otherwise above.
.SH FILES
.TP
.I /etc/firebreak/firebreak.yml
The operator's configuration.
.TP
.I /etc/firebreak/control/
The App's key, and the other secrets that only control reads.
.TP
.I /var/lib/firebreak\-control/
The database, the records and the mirrors.
.TP
.I /var/lib/firebreak/
Images, caches and running VMs.
.TP
.I .firebreak.yml
A repository's jobs.
.SH SEE ALSO
The whole manual is in
.IR /usr/share/doc/firebreak/ .
`

// page is one for all commands. Cobra's own generator makes a page of each, which would be over fifty.
func page(root *cobra.Command, date string) string {
	var b strings.Builder
	fmt.Fprintf(&b, opening, date, escape(strings.ToLower(root.Short[:1])+root.Short[1:]))
	for _, cmd := range root.Commands() {
		describe(&b, cmd)
	}
	return b.String() + closing
}

func describe(b *strings.Builder, cmd *cobra.Command) {
	if !cmd.IsAvailableCommand() {
		return
	}
	fmt.Fprintf(b, ".SS \"%s %s\"\n", cmd.Parent().CommandPath(), escape(cmd.Use))
	for line := range strings.Lines(cmp.Or(cmd.Long, cmd.Short+".")) {
		if line = strings.TrimRight(line, "\n"); line == "" {
			b.WriteString(".PP\n")
		} else {
			fmt.Fprintf(b, "\\&%s\n", escape(line))
		}
	}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := "--" + f.Name
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		switch f.DefValue {
		case "", "0", "0s", "false", "[]":
		default:
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(b, ".TP\n\\fB%s\\fR \\fI%s\\fR\n\\&%s\n", escape(name), escape(value), escape(usage))
	})
	for _, sub := range cmd.Commands() {
		describe(b, sub)
	}
}

var escape = strings.NewReplacer(`\`, `\e`, "-", `\-`, `"`, `\(dq`, "'", `\(aq`, "`", `\(ga`).Replace
