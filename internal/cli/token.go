package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// tokenView is what the token commands share. They work while the daemon is down, and it sees their changes at once.
type tokenView struct {
	access.Tokens
	configFile *configFlag
	asJSON     bool
}

func tokenCommand() *cobra.Command {
	cmd := group("token", "Make, list and revoke the tokens of the API and the pages")
	v := &tokenView{configFile: addConfigFlag(cmd, configUsage)}
	cmd.PersistentFlags().BoolVar(&v.asJSON, "json", false, "print JSON")
	cmd.AddCommand(v.createCommand(),
		v.command("list", "List tokens, oldest first", 0, v.list),
		v.command("revoke {NAME | TOKEN}", "End a token at once, with its sessions and streams", 1, v.revoke))
	return cmd
}

func (v *tokenView) command(use, short string, args int, run func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(args), RunE: func(cmd *cobra.Command, args []string) error {
		c, err := v.configFile.loadOrDefault()
		if err != nil {
			return err
		}
		db, err := store.Open(cmd.Context(), c.Place())
		if err != nil {
			return err
		}
		defer db.Close()
		if err := db.CheckAccessTables(cmd.Context()); err != nil {
			return err
		}
		v.Tokens = access.Tokens{DB: db, Ledger: ledgerOf{c}, Actor: ledger.LocalActor()}
		return run(cmd.Context(), args)
	}}
}

// ledgerOf opens the ledger only to write to it, so that a token can be revoked even if the ledger is damaged.
type ledgerOf struct{ config *config.Config }

func (of ledgerOf) Act(ctx context.Context, a ledger.Action) error {
	l, err := ledger.Open(ctx, of.config)
	if err != nil {
		return err
	}
	defer l.Close()
	return l.Act(ctx, a)
}

func (v *tokenView) createCommand() *cobra.Command {
	var spec access.TokenSpec
	var role, expires string
	cmd := v.command("create --name NAME --role ROLE", "Make a token, and print it this once", 0, func(ctx context.Context, _ []string) error {
		life, err := config.ParseLifetime(expires)
		if err != nil {
			return fmt.Errorf("--expires: %w", err)
		} else if life > 0 {
			spec.Expires = time.Now().Add(life)
		}
		spec.Role = store.Role(strings.ToLower(role))
		token, secret, err := v.Create(ctx, spec)
		if err != nil {
			return err
		}
		if v.asJSON {
			return writeJSON(os.Stdout, struct {
				store.Token
				Secret string `json:"token"`
			}{token, secret})
		}
		say("made the token %s: %s. It is not shown again.", token.Name, access.DescribeToken(token))
		_, err = fmt.Println(secret)
		return err
	})
	flags := cmd.Flags()
	flags.StringVar(&spec.Name, "name", "", "the `NAME` that the ledger knows it by")
	flags.StringVar(&role, "role", "", "its `ROLE`: operator, auditor or reader")
	// Not a slice flag, for which an empty value would add nothing, and so open every repository.
	flags.StringArrayVar(&spec.Repositories, "repository", nil, "keep a reader to `OWNER/NAME`; may be repeated")
	flags.StringVar(&expires, "expires", "never", "how long it works, as a `DURATION` such as 12h or 90d")
	_ = cmd.MarkFlagRequired("name")
	_ = cmd.MarkFlagRequired("role")
	// Cobra would check these only once the command counts as started, and so not as wrong usage.
	cmd.Args = cobra.MatchAll(cmd.Args, func(cmd *cobra.Command, _ []string) error { return cmd.ValidateRequiredFlags() })
	return cmd
}

func (v *tokenView) list(ctx context.Context, _ []string) error {
	tokens, err := v.DB.Tokens(ctx)
	if err != nil {
		return err
	}
	if v.asJSON {
		return writeJSON(os.Stdout, append([]store.Token{}, tokens...))
	}
	orNever := func(t time.Time) string {
		if t.IsZero() {
			return "never"
		}
		return localTime(t)
	}
	table := newTable()
	fmt.Fprintln(table, "NAME\tROLE\tREPOSITORIES\tSTATE\tCREATED\tEXPIRES\tLAST USED")
	for _, t := range tokens {
		state := "active"
		if !t.Revoked.IsZero() {
			state = "revoked"
		} else if !t.Works(time.Now()) {
			state = "expired"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", t.Name, t.Role, text.Line(access.DescribeScope(t)), state, localTime(t.Created), orNever(t.Expires), orNever(t.Used))
	}
	return table.Flush()
}

func (v *tokenView) revoke(ctx context.Context, args []string) error {
	token, changed, err := v.Revoke(ctx, args[0])
	switch {
	case err != nil:
		return err
	case v.asJSON:
		return writeJSON(os.Stdout, token)
	case changed:
		say("revoked the token %s", token.Name)
	default:
		say("the token %s was revoked on %s already", token.Name, localTime(token.Revoked))
	}
	return nil
}
