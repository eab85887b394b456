package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/text"
)

const againstUsage = "require the ledger to agree with `EARLIER`: a file with a checkpoint, an exported record or log, or a Check's digest (repeatable)"

func (v *auditView) checkCommand() *cobra.Command {
	var against []string
	cmd := v.command("check", "Check the whole ledger, and every record in it", cobra.NoArgs, func(ctx context.Context, _ []string) error {
		anchors, err := readAnchors(against)
		if err != nil {
			return err
		}
		noted, err := v.notedSeals(ctx)
		health, checkErr := v.ledger.Check(ctx, append(anchors, noted...)...)
		if checkErr != nil {
			return checkErr
		} else if err != nil {
			health.Warnings = append(health.Warnings, "the ledger was not compared with the jobs' database: "+err.Error())
		}
		if v.asJSON {
			return errors.Join(writeJSON(os.Stdout, health), exitFor(health.Status))
		}
		printLogVerdict(health.LogVerdict, len(against))
		if health.Status == record.Valid {
			fmt.Printf("Records: %d whole, %d incomplete, %d removed by retention\n", health.Whole, health.Incomplete, health.Removed)
		}
		return exitFor(health.Status)
	})
	cmd.Flags().StringArrayVar(&against, "against", nil, againstUsage)
	return cmd
}

// notedSeals returns those that the jobs' database knows, which shows up a ledger from an older backup.
func (v *auditView) notedSeals(ctx context.Context) (anchors []record.Anchor, err error) {
	db, err := store.Open(ctx, v.config.Place())
	if err != nil {
		return nil, err
	}
	defer db.Close()
	attempts, err := db.Sealed(ctx)
	for _, a := range attempts {
		anchors = append(anchors, record.Anchor{Name: fmt.Sprintf("attempt %d of job %s", a.Number, a.Job), Seal: record.Digest(a.Seal), Local: true})
	}
	return anchors, err
}

func (v *auditView) verifyLogCommand() *cobra.Command {
	var against []string
	cmd := offline("verify-log FILE --key PUBKEY", "Check an exported ledger, with no daemon or root", func(file io.Reader, keys []record.PublicKey) (record.Status, error) {
		anchors, err := readAnchors(against)
		if err != nil {
			return "", err
		}
		verdict, err := record.VerifyLog(file, keys, anchors)
		if err != nil {
			return "", err
		} else if v.asJSON {
			return verdict.Status, writeJSON(os.Stdout, verdict)
		}
		printLogVerdict(verdict, len(against))
		return verdict.Status, nil
	})
	cmd.Flags().StringArrayVar(&against, "against", nil, againstUsage)
	return cmd
}

func readAnchors(given []string) ([]record.Anchor, error) {
	anchors := make([]record.Anchor, len(given))
	for i, name := range given {
		var err error
		if anchors[i], err = readAnchor(name); err != nil {
			return nil, fmt.Errorf("--against %.200q: %w", name, err)
		}
	}
	return anchors, nil
}

func readAnchor(given string) (record.Anchor, error) {
	if digest, err := record.ParseDigest(given); err == nil {
		return record.Anchor{Name: "--against", Seal: digest}, nil
	}
	f, err := openGiven(given)
	if errors.Is(err, fs.ErrNotExist) {
		return record.Anchor{}, errors.New("it is neither a file nor a digest, which is sha256: and 64 hex digits")
	} else if err != nil {
		return record.Anchor{}, err
	}
	defer f.Close()
	return record.ReadAnchor(given, f)
}

func printLogVerdict(v record.LogVerdict, anchors int) {
	for _, problem := range v.Problems {
		fmt.Printf("invalid: %s\n", text.Line(problem))
	}
	if v.MoreProblems > 0 {
		fmt.Printf("invalid: and %d more\n", v.MoreProblems)
	}
	if v.Status == record.Valid {
		if anchors > 0 {
			fmt.Println("valid: the ledger is as it was signed, and agrees with what was given")
		} else {
			fmt.Println("valid: the ledger is as it was signed; only --against can show that the key's holder has not rewritten it")
		}
		fmt.Printf("Entries: %d in %s (seals %d, actions %d, removals %d)\n", v.Ledger.Size, text.Line(v.Ledger.Origin), v.Seals, v.Actions, v.Removals)
	}
	warn(v.Warnings)
}
