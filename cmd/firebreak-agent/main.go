// Command firebreak-agent is PID 1 of a Firebreak VM. It is a static program, however it is built.
package main

import (
	"fmt"
	"os"

	"github.com/firebreak-ci/firebreak/internal/agent"
)

func main() {
	agent.LoadModuleIfAsked()
	if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "firebreak-agent runs only as the first process of a VM; use firebreak instead")
		os.Exit(2)
	}
	agent.Main()
}
