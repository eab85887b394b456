// Command firebreak runs untrusted CI jobs, each in its own microVM.
package main

import (
	"os"

	"github.com/firebreak-ci/firebreak/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
