package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/firebreak-ci/firebreak/internal/backup"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/owner"
)

func backupCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{Use: "backup -o FILE", Short: "Write a host's database, ledger, signing key and records to one file", Args: cobra.NoArgs}
	configFile := addConfigFlag(cmd, configUsage)
	cmd.Flags().StringVarP(&output, "output", "o", "", "write the gzipped tar to `FILE` (- for stdout)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return needFlag(cmd, "output", "-o FILE") }
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		var made backup.Summary
		err = writeSecret(output, func(w io.Writer) (err error) {
			made, err = backup.Write(cmd.Context(), c, ledger.LocalActor(), w)
			return err
		})
		if err == nil {
			say("wrote the backup %s", made)
			say("%s", backup.Warning)
		}
		return err
	}
	return cmd
}

// writeSecret makes a file that only its owner can read, and that has its name only once it is whole and durable.
func writeSecret(path string, write func(io.Writer) error) error {
	if path == "-" {
		if term.IsTerminal(int(os.Stdout.Fd())) {
			return errors.New("a backup is not for a terminal; redirect stdout, or give -o a file")
		}
		return write(os.Stdout)
	}
	var f *os.File
	err := owner.AsCaller(func() (err error) {
		if err = checkOutputFile(path); err == nil {
			f, err = os.CreateTemp(filepath.Dir(path), ".firebreak-partial-")
		}
		return err
	})
	if err != nil {
		return err
	}
	if err = write(f); err == nil {
		err = f.Sync()
	}
	return owner.AsCaller(func() error {
		defer os.Remove(f.Name())
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
		if err := os.Rename(f.Name(), path); err != nil {
			return err
		}
		folder, err := os.Open(filepath.Dir(path))
		if err != nil {
			return err
		}
		return errors.Join(folder.Sync(), folder.Close())
	})
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE", Short: "Fill an empty state_dir from a backup (- for stdin)", Args: cobra.ExactArgs(1)}
	configFile := addConfigFlag(cmd, configUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		in := os.Stdin
		if args[0] != "-" {
			if in, err = openGiven(args[0]); err != nil {
				return err
			}
			defer in.Close()
		}
		restored, err := backup.Restore(cmd.Context(), c, ledger.LocalActor(), in)
		if err == nil {
			say("restored the backup %s", restored)
			say("what was done after it is undone: revoke again any token or worker, and place again any hold; then start the daemon")
		}
		return err
	}
	return cmd
}
