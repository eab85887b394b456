package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func imageCommand() *cobra.Command {
	var asJSON bool
	list := &cobra.Command{Use: "list", Short: "List the stored images", Args: cobra.NoArgs}
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd := group("image", "Build, import, list and remove images", list)
	configFile := addHostConfigFlag(cmd, configUsage)
	cmd.AddCommand(imageBuildCommand(configFile), imageImportCommand(configFile), imageRemoveCommand(configFile), imagePruneCommand(configFile))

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
			return writeJSON(os.Stdout, withAddresses(c, stored...))
		default:
			return printImages(withAddresses(c, stored...))
		}
	}
	return cmd
}

func imageImportCommand(configFile *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use: "import SOURCE", Short: "Store an OCI image from a registry, an archive or an OCI layout", Args: cobra.ExactArgs(1),
		Example: `  firebreak image import golang:1.26
  firebreak image import ./tools.tar.gz --name tools:3
  docker save tools:3 | firebreak image import -`,
	}
	name := cmd.Flags().String("name", "", "what job files call it (default: its own `NAME`)")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		if err := logAction(cmd.Context(), c, "image.import", cmp.Or(*name, args[0]), "from "+args[0]); err != nil {
			return err
		}
		image, err := importImage(cmd.Context(), machine.Images(c), args[0], *name)
		if err != nil {
			return fmt.Errorf("import %s: %w", args[0], err)
		}
		readAddresses(cmd.Context(), c, image)
		remindToAllow(c, image)
		if *asJSON {
			return writeJSON(os.Stdout, withAddresses(c, image)[0])
		}
		return printImages(withAddresses(c, image))
	}
	return cmd
}

func remindToAllow(c *config.Config, image images.Image) {
	if !c.Images.Allows(image.Name) {
		say("to let the daemon's jobs use it, add %q to images.allow", image.Name)
	}
}

var archiveName = regexp.MustCompile(`^[./~]|/$|^[^:]*\.(tar|tgz|gz|zst|bz2|xz|oci)$`)

// importImage takes a source for a file if it looks like one, or is one. A folder must be an OCI layout for that,
// or a project's folder "node" would hide the image of that name.
func importImage(ctx context.Context, store images.Store, source, name string) (images.Image, error) {
	if source == "-" {
		return store.ImportArchive(ctx, os.Stdin, name, os.Stderr)
	}
	isFile := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && !info.IsDir()
	}
	if !archiveName.MatchString(source) && !isFile(source) && !isFile(source+"/index.json") && !isFile(source+"/manifest.json") {
		return store.ImportReference(ctx, source, name, os.Stderr)
	}
	f, err := os.Open(source)
	if err != nil {
		return images.Image{}, err
	}
	defer f.Close()
	return store.ImportArchive(ctx, f, name, os.Stderr)
}

func imageRemoveCommand(configFile *configFlag) *cobra.Command {
	return &cobra.Command{
		Use: "remove NAME...", Aliases: []string{"rm"}, Short: "Forget images; prune then frees their space", Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			c, err := configFile.loadOrDefault()
			if err != nil {
				return err
			}
			for _, name := range names {
				logRelief(cmd.Context(), c, "image.remove", name)
				err = errors.Join(err, machine.Images(c).Remove(name))
			}
			return err
		},
	}
}

func imagePruneCommand(configFile *configFlag) *cobra.Command {
	cmd := &cobra.Command{Use: "prune", Short: "Remove the stored files that no image's name needs", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		logRelief(cmd.Context(), c, "image.prune", "")
		pruned, err := machine.Images(c).Prune()
		if err != nil {
			return err
		}
		if *asJSON {
			return writeJSON(os.Stdout, pruned)
		}
		fmt.Printf("Files removed: %d (%s)\n", pruned.Files, units.Size(pruned.Bytes))
		if pruned.Recent > 0 {
			fmt.Printf("Files kept for VMs that may be starting: %d; prune again in ten minutes\n", pruned.Recent)
		}
		return nil
	}
	return cmd
}

// readAddresses only warns, since images are also stored on hosts that run no VM.
func readAddresses(ctx context.Context, c *config.Config, image images.Image) {
	var host *machine.Host
	_, err := machine.Images(c).Get(images.Default)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.New("there is no kernel to boot until the default image is built")
	} else if err == nil {
		host, err = machine.NewHost(ctx, c, os.Stderr)
	}
	if err == nil {
		err = host.ReadAddresses(ctx, image)
	}
	if _, read := machine.Images(c).Addresses(image); err != nil && !read {
		say("warning: the image's registries are left for the first job with a preset to read: %v", err)
	} else if err != nil {
		say("warning: the image's registries stay as they were read before: %v", err)
	}
}

// listedImage is an image with the addresses that presets take from it. They are nil if it was pulled, or they have not been read.
type listedImage struct {
	images.Image
	Registries preset.Addresses `json:"registries"`
}

func withAddresses(c *config.Config, stored ...images.Image) []listedImage {
	list := make([]listedImage, len(stored))
	for i, image := range stored {
		if list[i].Image = image; !image.Pulled() {
			list[i].Registries, _ = machine.Images(c).Addresses(image)
		}
	}
	return list
}

// printAddresses adds a second table, if any image has something for it.
func printAddresses(list []listedImage) error {
	table, heading := newTable(), "\nIMAGE\tPRESET\tADDRESS\n"
	for _, i := range list {
		for _, kind := range slices.Sorted(maps.Keys(i.Registries)) {
			for _, address := range i.Registries[kind] {
				fmt.Fprintf(table, "%s%s\t%s\t%s\n", heading, i.Name, kind, address)
				heading = ""
			}
		}
	}
	return table.Flush()
}

func printImages(list []listedImage) error {
	table := newTable()
	fmt.Fprintln(table, "NAME\tDIGEST\tSIZE\tKERNEL\tBUILT\tSOURCE")
	for _, i := range list {
		source := "imported from " + text.Line(i.Origin.Source)
		if i.Pulled() {
			source = "pulled for a job"
		} else if images.BuiltIn(i.Name) {
			source = "built here"
		} else if o := i.Origin; o.Recipe != "" {
			source = text.Line(fmt.Sprintf("built on %s from %s (%.19s)", o.Base, o.Source, o.Recipe))
		}
		fmt.Fprintf(table, "%s\t%.19s\t%s\t%s\t%s\t%s\n", i.Name, i.Root.Digest, units.Size(i.Root.Size), cmp.Or(i.KernelVersion, "-"), localTime(i.Built), source)
	}
	return errors.Join(table.Flush(), printAddresses(list))
}

func newTable() *tabwriter.Writer { return tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0) }

func localTime(t time.Time) string { return t.Local().Format(time.DateTime) }
