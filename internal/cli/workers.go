package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// workersView is what the workers commands share. Every control node sees their changes within a few seconds.
type workersView struct {
	link.Registry
	configFile *configFlag
}

func workersCommand() *cobra.Command {
	cmd := group("workers", "Add, list and revoke the workers that dial in")
	v := &workersView{configFile: addConfigFlag(cmd, configUsage)}
	var labels []string
	var asJSON, restore bool

	add := v.command("add NAME", "Add a worker, and print its token this once", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		token, err := v.Add(ctx, args[0], labels)
		if err != nil {
			return err
		}
		say("added the worker %s. Put this token in its worker.token_file; it is not shown again.", args[0])
		_, err = fmt.Println(token)
		return err
	})
	add.Flags().StringSliceVar(&labels, "label", nil, "give it a `LABEL` that jobs can ask for; may be repeated")

	list := v.command("list", "List workers, by name", cobra.NoArgs, func(ctx context.Context, _ []string) error { return v.list(ctx, asJSON) })
	list.Flags().BoolVar(&asJSON, "json", false, "print JSON")

	rotate := v.command("rotate NAME", "Replace a worker's token, and print the new one this once", cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
		token, err := v.Rotate(ctx, args[0], restore)
		if err != nil {
			return err
		} else if token == "" {
			say("the worker is let in again, and needs no token")
			return nil
		}
		say("the old token has ended. Put this one in the worker's worker.token_file; it is not shown again.")
		_, err = fmt.Println(token)
		return err
	})
	rotate.Flags().BoolVar(&restore, "restore", false, "also let a revoked worker in again")

	cmd.AddCommand(add, list, rotate,
		v.command("label NAME [LABEL...]", "Replace a worker's labels", cobra.MinimumNArgs(1), v.label),
		v.command("revoke {NAME | TOKEN}", "Shut a worker out, and have its jobs retried elsewhere", cobra.ExactArgs(1), v.revoke))
	return cmd
}

func (v *workersView) command(use, short string, args cobra.PositionalArgs, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: args, RunE: func(cmd *cobra.Command, args []string) error {
		c, err := v.configFile.loadOrDefault()
		if err != nil {
			return err
		}
		db, err := store.Open(cmd.Context(), c.Place())
		if err != nil {
			return err
		}
		defer db.Close()
		if err := db.CheckWorkerTable(cmd.Context()); err != nil {
			return err
		}
		v.Registry = link.Registry{DB: db, Ledger: ledgerOf{c}, Actor: ledger.LocalActor()}
		return run(cmd.Context(), args)
	}}
}

func (v *workersView) label(ctx context.Context, args []string) error {
	var labels []string
	for _, arg := range args[1:] {
		labels = append(labels, strings.Split(arg, ",")...)
	}
	if err := v.Label(ctx, args[0], labels); err != nil {
		return err
	}
	say("the worker's labels are now: %s", cmp.Or(strings.ToLower(strings.Join(labels, ", ")), "none"))
	return nil
}

func (v *workersView) revoke(ctx context.Context, args []string) error {
	name, changed, err := v.Revoke(ctx, args[0])
	switch {
	case err != nil:
		return err
	case changed:
		say("revoked the worker %s", name)
	default:
		say("the worker %s was revoked already", name)
	}
	return nil
}

// workerRow is an item of `workers list --json`.
type workerRow struct {
	Name    string     `json:"name"`
	State   link.State `json:"state"`
	Labels  []string   `json:"labels"`
	Arch    string     `json:"arch"`
	Version string     `json:"version"`
	Slots   int        `json:"slots"`
	CPUs    int        `json:"cpus"`
	Memory  units.Size `json:"memory_bytes"`
	// Running has the ids of its jobs.
	Running  []string  `json:"running"`
	Created  time.Time `json:"created"`
	LastSeen time.Time `json:"last_seen,omitzero"`
	Revoked  time.Time `json:"revoked,omitzero"`
}

func (v *workersView) list(ctx context.Context, asJSON bool) error {
	workers, err := v.DB.Workers(ctx)
	if err != nil {
		return err
	}
	placed, err := v.DB.Placements(ctx)
	if err != nil {
		return err
	}
	running := map[string][]string{}
	for _, p := range placed {
		running[p.Listed()] = append(running[p.Listed()], p.Job)
	}
	rows := []workerRow{}
	for _, w := range workers {
		s := w.Status
		rows = append(rows, workerRow{
			Name: w.Name, State: link.StateOf(w), Labels: append([]string{}, w.Labels...), Arch: s.Arch, Version: s.Release, Slots: s.Slots, CPUs: s.CPUs, Memory: s.Memory,
			Running: append([]string{}, running[w.Name]...), Created: w.Created, LastSeen: w.Seen, Revoked: w.Revoked,
		})
	}
	if asJSON {
		return writeJSON(os.Stdout, rows)
	}
	table := newTable()
	fmt.Fprintln(table, "NAME\tSTATE\tLABELS\tARCH\tCPUS\tMEMORY\tRUNNING\tVERSION\tLAST SEEN")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%s\t%s\t", r.Name, r.State, cmp.Or(strings.Join(r.Labels, ","), "-"))
		if r.LastSeen.IsZero() {
			fmt.Fprintf(table, "-\t-\t-\t%d\t-\tnever\n", len(r.Running))
		} else {
			fmt.Fprintf(table, "%s\t%d\t%s\t%d\t%s\t%s\n", r.Arch, r.CPUs, r.Memory, len(r.Running), cmp.Or(r.Version, "-"), localTime(r.LastSeen))
		}
	}
	return table.Flush()
}
