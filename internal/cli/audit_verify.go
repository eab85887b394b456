package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
)

const (
	exitIncomplete = 3
	maxKeyFile     = 1 << 20
	keyUsage       = "trust `PUBKEY`: a file from \"firebreak audit key\", or the key itself"
)

// offline returns a command that reads one file, and no configuration. As with cmp, its status
// is 1 only if the file is wrong, and 2 if it could not be checked.
func offline(use, short string, check func(file io.Reader, keys []record.PublicKey) (record.Status, error)) *cobra.Command {
	var key string
	run := func(cmd *cobra.Command, path string) (record.Status, error) {
		keys, err := readKeys(key)
		if err != nil {
			return "", err
		}
		file := os.Stdin
		if path != "-" {
			if file, err = os.Open(path); err != nil {
				return "", err
			}
			defer file.Close()
		}
		return check(interruptible(cmd.Context(), file), keys)
	}
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1), RunE: func(cmd *cobra.Command, args []string) error {
		if err := needFlag(cmd, "key", "--key PUBKEY"); err != nil {
			return err
		}
		status, err := run(cmd, args[0])
		if err != nil {
			sayError(err)
			return exitStatus(exitUsage)
		}
		return exitFor(status)
	}}
	cmd.Flags().StringVar(&key, "key", "", keyUsage)
	return cmd
}

// interruptible lets a signal end a read that is long, or that waits for a pipe.
func interruptible(ctx context.Context, from io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		_, err := io.Copy(w, from)
		w.CloseWithError(err)
	}()
	return r
}

func exitFor(status record.Status) error {
	switch status {
	case record.Valid:
		return nil
	case record.Incomplete:
		return exitStatus(exitIncomplete)
	default:
		return exitStatus(exitFailure)
	}
}

func readKeys(given string) ([]record.PublicKey, error) {
	// The key itself comes first, so that no file that is named like it can take its place.
	keys, err := record.ParseKeys([]byte(given))
	if err == nil {
		return keys, nil
	} else if strings.Contains(given, "-----BEGIN") {
		return nil, fmt.Errorf("--key: %w", err)
	}
	f, err := openGiven(given)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("--key: %.100q is neither a file nor a public key; `firebreak audit key` prints one", given)
	} else if err != nil {
		return nil, fmt.Errorf("--key: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxKeyFile))
	if err == nil {
		keys, err = record.ParseKeys(data)
	}
	if err != nil {
		return nil, fmt.Errorf("--key %s: %w", given, err)
	}
	return keys, nil
}

func (v *auditView) verifyCommand() *cobra.Command {
	var seal string
	var cmd *cobra.Command
	cmd = offline("verify FILE --key PUBKEY", "Check an exported record, with no daemon or root", func(file io.Reader, keys []record.PublicKey) (_ record.Status, err error) {
		trust := record.Trust{Keys: keys}
		// An empty one is a script's variable that was not set, and must not turn the check off.
		if cmd.Flags().Changed("seal") {
			if trust.Seal, err = record.ParseDigest(seal); err != nil {
				return "", fmt.Errorf("--seal: %w", err)
			}
		}
		verdict, err := record.Verify(file, trust)
		if err != nil {
			return "", err
		} else if v.asJSON {
			return verdict.Status, writeJSON(os.Stdout, verdict)
		}
		return verdict.Status, printVerdict(verdict)
	})
	cmd.Long = cmd.Short + ".\n\nExits 0 if it is valid, 1 if it is invalid, 3 if it is incomplete, and 2 if it could not be checked."
	cmd.Flags().StringVar(&seal, "seal", "", "require the seal to have this `DIGEST`, as the job's Check shows it")
	return cmd
}

func printVerdict(v record.Verdict) error {
	if v.Status == record.Valid {
		fmt.Println("valid: the record is whole, and as it was sealed")
	} else {
		fmt.Printf("%s: %s\n", v.Status, text.Line(v.Problem))
	}
	table := newTable()
	row := func(name, format string, args ...any) {
		fmt.Fprintf(table, "%s\t%s\n", name, strings.ReplaceAll(text.Line(fmt.Sprintf(format, args...)), "\t", " "))
	}
	if v.Status != record.Invalid {
		fmt.Println()
		if p := v.Predicate; p != nil {
			row("Job", "%s, attempt %d, %q", p.Job.ID, p.Job.Attempt, p.Job.Name)
			row("For", "%s at %s, %s", jobSummary{Repository: p.Job.Repository, PullRequest: p.Job.PullRequest, Branch: p.Job.Branch, Tag: p.Job.Tag}.subject(), p.Job.Commit, p.Job.Trust)
			for _, r := range actionsRows(p.Job.Actions) {
				row(r[0], "%s", r[1])
			}
			row("Result", "%s", resultOf(p.Outcome))
			row("Sealed", "%s, as entry %d of %d in %s", p.Sealed.Format(time.RFC3339), p.Ledger.Size, v.Ledger.Size, v.Ledger.Origin)
			row("Seal", "%s", v.Seal)
			row("Key", "%s", v.Key)
		}
		row("Teardown", "%s", teardownOf(v))
	}
	for _, f := range v.Files {
		switch f.State {
		case record.Verified:
			row(string(f.Name), "%s, verified", units.Size(f.Size))
		case record.LeftOut:
			row(string(f.Name), "%s, not in this file; its digest is %s", units.Size(f.Size), f.Digest)
		case record.Removed:
			row(string(f.Name), "%s, removed on %s (%s), as entry %d logs", units.Size(f.Size), f.Removal.Time.Format(time.DateOnly), f.Removal.Removal.Reason, f.Removal.Index)
		}
	}
	defer warn(v.Warnings)
	return table.Flush()
}

func warn(warnings []string) {
	for _, warning := range warnings {
		say("warning: %s", text.Line(warning))
	}
}

func resultOf(o *event.Outcome) string {
	switch {
	case o == nil:
		return "none was recorded"
	case o.Cause == "":
		return string(o.Conclusion)
	default:
		return fmt.Sprintf("%s (%s)", o.Conclusion, o.Cause)
	}
}

func teardownOf(v record.Verdict) string {
	switch {
	case v.TeardownConfirmed:
		return "confirmed"
	case v.Predicate == nil || v.Predicate.Teardown == nil:
		return "NOT confirmed: no seal tells of one"
	default:
		return strings.TrimSuffix("NOT confirmed: "+v.Predicate.Teardown.Error, ": ")
	}
}
