// Command manuals writes the manual page and the shells' completions into a share folder, from the commands themselves.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/firebreak-ci/firebreak/internal/cli"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: manuals SHARE-DIR DATE")
		os.Exit(2)
	}
	if err := writeAll(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "manuals:", err)
		os.Exit(1)
	}
}

func writeAll(share, date string) error {
	for name, write := range map[string]func(io.Writer) error{
		"man/man1/firebreak.1":                     func(w io.Writer) error { _, err := io.WriteString(w, page(cli.Commands(), date)); return err },
		"bash-completion/completions/firebreak":    func(w io.Writer) error { return cli.Commands().GenBashCompletionV2(w, true) },
		"zsh/vendor-completions/_firebreak":        cli.Commands().GenZshCompletion,
		"fish/vendor_completions.d/firebreak.fish": func(w io.Writer) error { return cli.Commands().GenFishCompletion(w, true) },
	} {
		path := filepath.Join(share, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		f, err := os.Create(path)
		if err != nil {
			return err
		}
		if err := errors.Join(write(f), f.Close()); err != nil {
			return err
		}
	}
	return nil
}
