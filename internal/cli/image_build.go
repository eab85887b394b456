package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/recipe"
)

func imageBuildCommand(configFile *configFlag) *cobra.Command {
	var options images.BuildOptions
	cmd := &cobra.Command{
		Use: "build [NAME | -f RECIPE]", Short: "Build the default image and kernel, default:actions, or an image from a recipe",
		Example: `  sudo firebreak image build
  sudo firebreak image build default:actions --if-missing
  sudo firebreak image build -f tools.yml`,
	}
	file := cmd.Flags().StringP("file", "f", "", "build, in a VM, the image that the file `RECIPE` describes")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		name, hasRecipe := append(args, images.Default)[0], cmd.Flags().Changed("file")
		switch {
		case hasRecipe && (len(args) > 0 || options.IfMissing):
			return errors.New("a recipe names its image, and is always built; leave out the name and --if-missing")
		case !images.BuiltIn(name):
			return fmt.Errorf("%.200q is not a built-in image; name %s or %s, or give a recipe with -f", name, images.Default, images.Actions)
		case options.Kernel != "" && (hasRecipe || name != images.Default):
			return errors.New("every image boots the kernel of default; run `firebreak image build --if-missing --kernel KIND` to change it")
		}
		return cobra.MaximumNArgs(1)(cmd, args)
	}
	cmd.Flags().BoolVar(&options.IfMissing, "if-missing", false, "keep an image that is already there; --kernel can still change its kernel")
	cmd.Flags().Func("kernel", "the `KIND` of kernel: cloud, which is Debian's, or tuned, which is compiled here (default: as before, or cloud)",
		func(name string) (err error) {
			options.Kernel, err = images.ParseKernel(name)
			return err
		})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("file") {
			return buildRecipe(cmd.Context(), c, *file)
		}
		name := append(args, images.Default)[0]
		if err := machine.CheckRoot(); err != nil {
			return err
		}
		if err := logAction(cmd.Context(), c, "image.build", name, ""); err != nil {
			return err
		}
		image, err := buildBuiltIn(cmd.Context(), machine.Images(c), name, options)
		if err != nil {
			return err
		}
		if _, read := machine.Images(c).Addresses(image); !read {
			readAddresses(cmd.Context(), c, image)
		}
		return printImages(withAddresses(c, image))
	}
	return cmd
}

func buildRecipe(ctx context.Context, c *config.Config, path string) error {
	r, err := recipe.Load(path)
	if err != nil {
		return err
	}
	printWarnings(r.Warnings)
	host, err := openHost(ctx, c)
	if err != nil {
		return err
	}
	host.TrustPulled = true // the operator chose the base, as for an import
	if err := logAction(ctx, c, "image.build", r.Name, "from "+path+", "+r.Digest); err != nil {
		return err
	}
	image, err := recipe.Build(ctx, host, r, os.Stderr)
	if err != nil {
		return fmt.Errorf("%s was not built, and nothing is stored: %w", r.Name, err)
	}
	readAddresses(ctx, c, image)
	remindToAllow(c, image)
	return printImages(withAddresses(c, image))
}

func buildBuiltIn(ctx context.Context, store images.Store, name string, options images.BuildOptions) (images.Image, error) {
	if name == images.Default {
		return store.BuildWith(ctx, options, os.Stderr)
	}
	// For its kernel, which the first job would otherwise wait for.
	if _, err := store.Ensure(ctx, images.Default, os.Stderr); err != nil {
		return images.Image{}, err
	}
	return store.BuildActions(ctx, options.IfMissing, os.Stderr)
}
