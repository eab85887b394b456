package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/owner"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// diskReport is what `disk --json` prints.
type diskReport struct {
	disk.Usage
	Removed []disk.Item `json:"removed"`
}

func diskCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "disk", Short: "Show what mirrors, images, caches and snapshots take of their budget", Args: cobra.NoArgs}
	configFile := addHostConfigFlag(cmd, configUsage)
	collect := cmd.Flags().Bool("collect", false, "first remove what the daemon would")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	role := cmd.Flags().String("role", "", "only the stores of this `ROLE`, control or worker (default both)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		roles, err := config.ParseRole(*role)
		if err != nil {
			return fmt.Errorf("--role: %w", err)
		}
		c, err := configFile.loadOrDefault()
		if err != nil {
			return err
		}
		r, err := reportDisk(cmd.Context(), c, roles, *collect)
		switch {
		case r.Stores == nil:
			return err
		case *asJSON:
			return errors.Join(err, writeJSON(os.Stdout, r))
		default:
			return errors.Join(err, r.print())
		}
	}
	return cmd
}

func reportDisk(ctx context.Context, c *config.Config, roles config.Roles, collect bool) (r diskReport, err error) {
	collector := daemon.Collector(c, roles, asOwner(c, source.MirrorsOf(c).Shelf()), nil)
	if roles.Control && store.Exists(c.Place()) {
		collector.Needs = func(ctx context.Context) (needs []disk.Need, err error) {
			err = owner.Do(c, func() error {
				db, err := store.Open(ctx, c.Place())
				if err != nil {
					return err
				}
				needs, err = db.Needs(ctx)
				return errors.Join(err, db.Close())
			})
			return needs, err
		}
	}
	if collect {
		r.Usage, r.Removed, err = collector.Collect(ctx)
	} else {
		r.Usage, err = collector.Measure(ctx)
	}
	r.Removed = append([]disk.Item{}, r.Removed...)
	return r, err
}

// asOwner keeps root out of a folder that control's user can write, where a link could lead it anywhere.
func asOwner(c *config.Config, shelf disk.Shelf) disk.Shelf {
	list := shelf.List
	shelf.List = func(needs []disk.Need) (items []disk.Item, err error) {
		err = owner.Do(c, func() error {
			items, err = list(needs)
			return err
		})
		for i, item := range items {
			if item.Remove == nil {
				continue
			}
			items[i].Remove = func(ctx context.Context) (removed bool, err error) {
				err = owner.Do(c, func() error {
					removed, err = item.Remove(ctx)
					return err
				})
				return removed, err
			}
		}
		return items, err
	}
	return shelf
}

func (r diskReport) print() error {
	for _, item := range r.Removed {
		fmt.Printf("Removed %s from the %s (%s).\n", text.Line(item.Name), item.Kind, item.Bytes)
	}
	table := newTable()
	fmt.Fprintln(table, "KIND\tITEMS\tSIZE\tMUST STAY")
	for _, s := range r.Stores {
		fmt.Fprintf(table, "%s\t%d\t%s\t%s\n", s.Kind, s.Items, s.Bytes, s.Kept)
	}
	fmt.Fprintf(table, "\nThey take %s of %s (limits.disk_budget).\n", r.Bytes, r.Budget)
	return table.Flush()
}
