package cli

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"firebreak": func() { os.Exit(Main(os.Args[1:])) }})
}

// The scripts cover what needs no VM. "exits N ARGS..." runs firebreak and checks its exit status.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: map[string]func(*testscript.TestScript, bool, []string){
		"exits": func(ts *testscript.TestScript, _ bool, args []string) {
			status := "0"
			if exit := new(exec.ExitError); errors.As(ts.Exec("firebreak", args[1:]...), &exit) {
				status = strconv.Itoa(exit.ExitCode())
			}
			if status != args[0] {
				ts.Check(fmt.Errorf("exit status %s, want %s", status, args[0]))
			}
		},
	}})
}
