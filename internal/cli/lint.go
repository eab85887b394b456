package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

func lintCommand() *cobra.Command {
	var dir string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "lint [FILE | DIR]",
		Short: "Check a job file, and say what each job would get",
		Args:  cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringVarP(&dir, "directory", "C", ".", "the checkout's `DIR`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the jobs as they were understood")
	configFile := addHostConfigFlag(cmd, "also check an operator's `FILE`, and apply its ceilings")
	cmd.RunE = func(_ *cobra.Command, args []string) (err error) {
		c := config.Default()
		if configFile.path != "" {
			if c, err = configFile.load(); err != nil {
				return err
			}
		}
		path := append(args, dir)[0]
		file, err := readJobFile(path, c.Limits.JobFile)
		switch {
		case errors.Is(err, fs.ErrNotExist) && configFile.path != "" && len(args) == 0:
			fmt.Printf("%s: ok\n", text.Line(configFile.path))
			return nil
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("found no job file at %s; it is called %s", path, jobfile.Name)
		case err != nil:
			return err
		}
		printWarnings(file.Warnings)
		return printJobs(file, c, configFile.path != "", asJSON)
	}
	return cmd
}

func readJobFile(path string, limits jobfile.Limits) (*jobfile.File, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return jobfile.Find(jobfile.Dir(path), limits)
	}
	data, err := jobfile.ReadFile(path, limits.Size+1)
	if err != nil {
		return nil, err
	}
	return jobfile.Parse(path, data, limits)
}

// lintedJob is one value of lint's JSON, under the job's name.
type lintedJob struct {
	jobfile.Spec
	Key   string     `json:"key"`
	Needs []string   `json:"needs,omitempty"`
	On    jobfile.On `json:"on"`
}

func printJobs(file *jobfile.File, c *config.Config, underCeiling, asJSON bool) error {
	linted := map[string]lintedJob{}
	warned := map[string]bool{}
	table := newTable()
	fmt.Fprintln(table, "JOB\tIMAGE\tNEEDS\tON\tSTEPS\tCPUS\tMEMORY\tDISK\tTIMEOUT\tEGRESS")
	for _, job := range file.Jobs {
		r := job.Rights.Or(c.Jobs.Defaults)
		var notes []string
		if underCeiling {
			if r, notes = r.Under(c.Ceiling()); !c.Images.Allows(r.Image) {
				notes = append(notes, fmt.Sprintf("The operator does not allow the image %s (images.allow).", r.Image))
			}
		}
		for _, note := range notes {
			if line := job.Key + ": " + note; !warned[line] {
				warned[line] = true
				say("warning: %s", line)
			}
		}
		linted[job.Name] = lintedJob{jobfile.Spec{Work: job.Work, Rights: r}, job.Key, job.Needs, job.On}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d\t%d\t%s\t%s\t%s\t%s\n", job.Name, r.Image, cmp.Or(strings.Join(job.Needs, ", "), "-"), job.On,
			len(job.Work.Steps), r.CPUs, r.Memory, r.Disk, units.Duration(r.Timeout), text.Line(r.Summary()))
	}
	if asJSON {
		return writeJSON(os.Stdout, linted)
	}
	err := table.Flush()
	for _, job := range file.Jobs {
		if r := linted[job.Name].Rights; r.Key() != "" {
			fmt.Printf("%s runs on %s.\n", job.Name, r.Worker())
		}
	}
	return err
}

func printWarnings(warnings []yamlfile.Problem) {
	for _, warning := range warnings {
		warning.Message = "warning: " + warning.Message
		fmt.Fprintln(os.Stderr, warning)
	}
}
