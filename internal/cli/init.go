package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/firebreak-ci/firebreak/images"
	"github.com/firebreak-ci/firebreak/internal/starter"
	"github.com/firebreak-ci/firebreak/internal/text"
)

func initCommand() *cobra.Command {
	var dir string
	var language starter.Language
	var force bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a job file for a Go, Node, Python, Rust or Make project",
		Args:  cobra.NoArgs,
	}
	cmd.Flags().StringVarP(&dir, "directory", "C", ".", "the project's `DIR`")
	cmd.Flags().Func("language", "`NAME` is "+starter.Languages+" (default: by the project's files)", func(s string) (err error) {
		language, err = starter.ParseLanguage(s)
		return err
	})
	cmd.Flags().BoolVar(&force, "force", false, "replace a job file that is already there")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		job, err := starter.Propose(cmd.Context(), dir, language)
		if err != nil {
			return err
		}
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		path, err := job.Write(dir, force)
		if err != nil {
			return err
		}
		fmt.Printf("Wrote %s for a %s project:\n\n%s\n", text.Line(path), job.Language, text.Plain(string(job.YAML())))
		if kind := job.Preset(); kind != "" {
			job.Notes = append(job.Notes, fmt.Sprintf("A host in egress.allow takes uploads too. To allow only downloads, put `- preset: %s` in place of the registry's hosts.", kind))
		}
		for _, note := range job.Notes {
			fmt.Println("Note:", text.Line(note))
		}
		if len(job.Notes) > 0 {
			fmt.Println()
		}
		printNextSteps(job)
		return nil
	}
	return cmd
}

func printNextSteps(job *starter.Job) {
	steps := []string{"Try it: `sudo firebreak run`, in the project's folder."}
	if job.Fetches() {
		steps[0] += "\n     A download may need a host that is not listed. `firebreak run` names each host that it denies, with the line to add."
	}
	var settings string
	if job.Image != images.Default {
		repository, _, _ := strings.Cut(job.Image, ":")
		settings += fmt.Sprintf("\n       images:\n         allow: [%q]", repository+":*")
	}
	if len(job.Egress) > 0 {
		settings += "\n       egress:\n         ceiling:"
	}
	for _, rule := range job.Egress {
		settings += "\n           - " + rule.String()
	}
	if settings != "" {
		steps = append(steps, "Have the operator's configuration allow at least this, and any host that you add:"+settings)
	}
	steps = append(steps, "Commit the file to the default branch, which is where a job's image and egress come from.")
	fmt.Println("Next:")
	for i, step := range steps {
		fmt.Printf("  %d. %s\n", i+1, step)
	}
}
