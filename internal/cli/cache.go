package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/cache"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/source"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// listedCache is an entry of `cache list --json`.
type listedCache struct {
	ID      string `json:"id"`
	Private bool   `json:"private"`
	cache.Entry
}

func cacheCommand() *cobra.Command {
	var asJSON, all bool
	cmd := group("cache", "List and remove the caches of jobs")
	configFile := addHostConfigFlag(cmd, configUsage)
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	var c *config.Config
	open := func() (store cache.Store, entries []cache.Entry, err error) {
		if c, err = configFile.loadOrDefault(); err != nil {
			return store, nil, err
		}
		store = machine.Caches(c)
		if entries, err = store.List(); errors.Is(err, fs.ErrPermission) {
			err = fmt.Errorf("%w; run this with sudo", err)
		}
		return store, entries, err
	}
	list := &cobra.Command{Use: "list", Short: "List caches, the most recently used first", Args: cobra.NoArgs, RunE: func(*cobra.Command, []string) error {
		_, entries, err := open()
		if err != nil {
			return err
		}
		return printCaches(entries, asJSON)
	}}
	remove := &cobra.Command{
		Use:   "remove {ID | OWNER/NAME | CHECKOUT}... | --all",
		Short: "Remove caches by id, or all those of a repository or of a checkout, and list what was removed",
		Args: func(_ *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return errors.New("name the caches to remove, or else pass --all")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			store, entries, err := open()
			if err != nil {
				return err
			}
			for _, name := range args {
				if !slices.ContainsFunc(entries, func(e cache.Entry) bool { return namesCache(name, e) }) {
					return fmt.Errorf("there is no cache for %q, so none was removed; `firebreak cache list` shows them", name)
				}
			}
			logRelief(cmd.Context(), c, "cache.remove", cmp.Or(strings.Join(args, " "), "all"))
			removed, err := store.Remove(cmd.Context(), func(e cache.Entry) bool {
				return all || slices.ContainsFunc(args, func(name string) bool { return namesCache(name, e) })
			})
			if err != nil {
				return err
			}
			return printCaches(removed, asJSON)
		},
	}
	remove.Flags().BoolVar(&all, "all", false, "remove every cache")
	cmd.AddCommand(list, remove)
	return cmd
}

func namesCache(name string, e cache.Entry) bool {
	if name == "" {
		return false
	}
	return name == e.ID() || strings.EqualFold(name, e.Repository) || (e.Checkout != "" && realPath(name) == e.Checkout)
}

// realPath follows what links it can: a checkout may be gone, and its cache still there.
func realPath(dir string) string {
	abs, _ := filepath.Abs(dir)
	resolved, _ := filepath.EvalSymlinks(abs)
	return cmp.Or(resolved, abs, dir)
}

func printCaches(entries []cache.Entry, asJSON bool) error {
	if asJSON {
		listed := []listedCache{}
		for _, e := range entries {
			listed = append(listed, listedCache{e.ID(), e.Private(), e})
		}
		return writeJSON(os.Stdout, listed)
	}
	table := newTable()
	fmt.Fprintln(table, "ID\tFOR\tJOB\tCOMMIT\tSIZE\tREAD BY\tUSED")
	for _, e := range entries {
		readers := "every job"
		if e.Checkout != "" {
			readers = "run"
		} else if e.Private() {
			readers = "trusted jobs"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.8s\t%s\t%s\t%s\n",
			e.ID(), text.Line(cmp.Or(e.Checkout, e.Repository)), text.Line(e.Job), cmp.Or(e.Commit, "-"), e.Bytes, readers, localTime(e.Used))
	}
	return table.Flush()
}

// cacheTerms gives a local run the cache of its checkout, which no job of the daemon's can name.
func (f *runFlags) cacheTerms(c *config.Config, checkout *source.Checkout, job string, bare bool) jobfile.CacheTerms {
	terms := jobfile.CacheTerms{Size: c.Limits.Cache}
	switch {
	case f.learn:
		terms.Unscoped = "--learn has to see every download"
	case f.noCache:
		terms.Unscoped = "--no-cache was given"
	default:
		terms.Scope = &cache.Scope{
			Key: cache.Key{Checkout: realPath(f.dir), Job: job}, Origin: cache.Origin{Commit: checkout.Commit, Planned: time.Now().UTC()},
			Trusted: true, Saves: !bare,
		}
	}
	return terms
}
