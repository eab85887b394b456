package cli

import (
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func imageCommand() *cobra.Command {
	var asJSON, ifMissing bool
	build := &cobra.Command{Use: "build", Short: "Build the default image and kernel from Debian's current packages", Args: cobra.NoArgs}
	build.Flags().BoolVar(&ifMissing, "if-missing", false, "keep an image that is already there")
	list := &cobra.Command{Use: "list", Short: "List the stored images", Args: cobra.NoArgs}
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd := group("image", "Build and list images", build, list)
	configFile := addConfigFlag(cmd, configUsage)

	build.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		if err := machine.CheckRoot(); err != nil {
			return err
		}
		var image images.Image
		if ifMissing {
			image, err = machine.Images(c).Ensure(cmd.Context(), images.Default, os.Stderr)
		} else {
			image, err = machine.Images(c).Build(cmd.Context(), os.Stderr)
		}
		if err != nil {
			return err
		}
		return printImages([]images.Image{image})
	}
	list.RunE = func(*cobra.Command, []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		stored, err := machine.Images(c).List()
		switch {
		case err != nil:
			return err
		case asJSON:
			return writeJSON(os.Stdout, stored)
		default:
			return printImages(stored)
		}
	}
	return cmd
}

func printImages(list []images.Image) error {
	table := newTable()
	fmt.Fprintln(table, "NAME\tDIGEST\tSIZE\tKERNEL\tBUILT")
	for _, i := range list {
		fmt.Fprintf(table, "%s\t%.19s\t%s\t%s\t%s\n", i.Name, i.Root.Digest, units.Size(i.Root.Size), i.KernelVersion, localTime(i.Built))
	}
	return table.Flush()
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }
