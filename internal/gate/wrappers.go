package gate

import (
	"path"
	"slices"
	"strings"
)

// started is what a command runs in its turn.
type started struct {
	commands [][]word
	script   string
	// unseen says that it runs what cannot be read beforehand, and wraps that it does nothing but run the rest.
	unseen, wraps bool
}

// wrapper is a program whose arguments end with another command.
type wrapper struct {
	// valued lists the options that take the next word, and operands counts the words between those and the command.
	valued   string
	operands int
}

var wrappers = map[string]wrapper{
	"builtin": {}, "busybox": {}, "command": {}, "nohup": {}, "setsid": {},
	"doas":    {valued: "-u -C"},
	"env":     {valued: "-u -C --unset --chdir"},
	"exec":    {valued: "-a"},
	"ionice":  {valued: "-c -n --class --classdata"},
	"nice":    {valued: "-n --adjustment"},
	"stdbuf":  {valued: "-i -o -e --input --output --error"},
	"sudo":    {valued: "-u -g -h -p -C -D -R -T -U --user --group --host --prompt --chdir --chroot"},
	"time":    {valued: "-f -o --format --output"},
	"timeout": {valued: "-k -s --kill-after --signal", operands: 1},
	"xargs":   {valued: "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"},
}

func startedBy(words []word) started {
	name, args := path.Base(words[0].text), words[1:]
	switch name {
	case "sh", "bash", "dash", "ash", "ksh", "mksh", "zsh":
		return startedByShell(args)
	case "eval":
		return evaluated(args)
	case "trap":
		if len(args) > 1 && !strings.HasPrefix(args[0].text, "-") {
			return evaluated(args[:1])
		}
	case "source", ".":
		return started{unseen: len(args) > 0 && isStream(args[0])}
	case "find":
		return started{commands: startedByFind(args)}
	}
	if w, ok := wrappers[name]; ok {
		return w.started(name, args)
	}
	return started{}
}

func (w wrapper) started(name string, args []word) started {
	for len(args) > 0 && (args[0].isOption() || args[0].text == "-" || strings.Contains(args[0].text, "=")) {
		option := args[0].text
		switch {
		case name == "command" && (option == "-v" || option == "-V"):
			return started{}
		case name == "env" && (strings.HasPrefix(option, "--split") || isCluster(option) && strings.Contains(option, "S")):
			return started{unseen: true}
		case isCluster(option) && len(option) > 2 && !w.takesValue(option[:2]):
			option = "-" + option[len(option)-1:]
		}
		if args = args[1:]; w.takesValue(option) && len(args) > 0 {
			args = args[1:]
		}
	}
	if len(args) <= w.operands {
		return started{unseen: name == "sudo" || name == "doas"} // which may then start a shell
	}
	command := args[w.operands:]
	if name == "xargs" {
		command = append(slices.Clip(command), word{text: "$…", computed: true})
	}
	return started{commands: [][]word{command}, wraps: true}
}

func (w wrapper) takesValue(option string) bool {
	return slices.Contains(strings.Fields(w.valued), option)
}

func startedByShell(args []word) started {
	var letters string
	for len(args) > 0 && (strings.HasPrefix(args[0].text, "-") || strings.HasPrefix(args[0].text, "+")) {
		option := args[0].text
		if option == "--version" || option == "--help" {
			return started{}
		} else if isCluster(option) {
			letters += option
		}
		valued := option == "--rcfile" || option == "--init-file" || !strings.HasPrefix(option, "--") && strings.ContainsAny(option, "oO")
		if args = args[1:]; valued && len(args) > 0 {
			args = args[1:]
		}
	}
	if len(args) > 0 && strings.Contains(letters, "c") {
		return evaluated(args[:1])
	}
	return started{unseen: len(args) == 0 || strings.Contains(letters, "s") || isStream(args[0])}
}

// isStream reports whether a script's name may stand for the output of another command.
func isStream(w word) bool {
	return w.computed || strings.HasPrefix(w.text, "/dev/") || strings.HasPrefix(w.text, "/proc/")
}

func evaluated(args []word) started {
	texts := make([]string, len(args))
	for i, arg := range args {
		if texts[i] = arg.text; arg.computed {
			return started{unseen: true}
		}
	}
	return started{script: strings.Join(texts, " "), wraps: true}
}

func startedByFind(args []word) (commands [][]word) {
	within := false
	for _, arg := range args {
		switch {
		case !within && slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, arg.text):
			commands, within = append(commands, nil), true
		case arg.text == ";" || arg.text == "+":
			within = false
		case within:
			arg.computed = arg.computed || strings.Contains(arg.text, "{}")
			commands[len(commands)-1] = append(commands[len(commands)-1], arg)
		}
	}
	return commands
}
