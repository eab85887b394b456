// Command benchtable turns the output of the benchmarks, on its standard input, into Markdown.
package main

import (
	"fmt"
	"os"

	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

func main() {
	results, err := ratio.Read(os.Stdin)
	if err != nil {
		fmt.Fprintln(os.Stderr, "benchtable:", err)
		os.Exit(1)
	}
	fmt.Print(ratio.Table(results))
}
