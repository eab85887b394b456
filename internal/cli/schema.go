package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the job file's JSON Schema, for editors",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			_, err := os.Stdout.WriteString(jobfile.Schema)
			return err
		},
	}
}
