package cli

import "github.com/spf13/cobra"

func auditCommand() *cobra.Command {
	cmd := group("audit", "Export, verify and search the records of jobs")
	addConfigFlag(cmd, configUsage)
	return cmd
}
