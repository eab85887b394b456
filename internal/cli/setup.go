package cli

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/release"
)

func setupCommand() *cobra.Command {
	var from, dir string
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Install Firecracker " + release.Version + " and its jailer, checked against a pinned digest",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pinned, err := release.Pinned(runtime.GOARCH)
			if err != nil {
				return err
			}
			if err := pinned.Install(cmd.Context(), cmp.Or(from, pinned.URL()), dir); err != nil {
				return err
			}
			fmt.Printf("Installed Firecracker %s and its jailer in %s. Next: sudo firebreak doctor\n", pinned.Version, dir)
			return nil
		},
	}
	cmd.Flags().StringVar(&from, "from", "", "take the release's archive from this file or `URL` instead of GitHub")
	cmd.Flags().StringVar(&dir, "dir", "/usr/local/bin", "install into `DIR`")
	return cmd
}
