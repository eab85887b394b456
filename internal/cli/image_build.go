package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/machine"
)

func imageBuildCommand(configFile *configFlag) *cobra.Command {
	var options images.BuildOptions
	cmd := &cobra.Command{
		Use: "build [NAME]", Short: "Build the default image and kernel, or default:actions, from Debian's current packages", Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().BoolVar(&options.IfMissing, "if-missing", false, "keep an image that is already there; --kernel can still change its kernel")
	cmd.Flags().Func("kernel", "the `KIND` of kernel: cloud, which is Debian's, or tuned, which is compiled here (default: as before, or cloud)",
		func(name string) (err error) {
			options.Kernel, err = images.ParseKernel(name)
			return err
		})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := append(args, images.Default)[0]
		if !images.BuiltIn(name) {
			return fmt.Errorf("%.200q is not a built-in image; name %s or %s", name, images.Default, images.Actions)
		} else if name != images.Default && options.Kernel != "" {
			return errors.New("every image boots the kernel of default; run `firebreak image build --if-missing --kernel KIND` to change it")
		}
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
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
