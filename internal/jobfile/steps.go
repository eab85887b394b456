package jobfile

import (
	"fmt"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/text"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

var stepHints = yamlfile.Hints{
	"uses":   `is from GitHub Actions; steps here are commands ("run"), and the source is already checked out`,
	"script": `is called "run"`, "command": `is called "run"`,
	"if":                `is from GitHub Actions; write "when: failure" or "when: always", or test a variable in the script`,
	"working-directory": `is from GitHub Actions; write "dir"`,
	"timeout-minutes":   timeoutHint,
	"continue-on-error": `is from GitHub Actions; end the command with "|| true", or give later steps "when: always"`,
	"shell":             "is from GitHub Actions; scripts run under bash, or sh where there is none, so start another program from the script",
}

func (p *parser) readSteps(v yamlfile.Value, m *matrix) []Step {
	var steps []Step
	offline := false
	for i, item := range v.List() {
		if i == maxSteps {
			item.Fail(fmt.Sprintf("a job may have %d steps; merge some", maxSteps))
			break
		}
		step := p.readStep(item, m, offline)
		offline = offline || step.Offline
		steps = append(steps, step)
	}
	return steps
}

func (p *parser) readStep(item yamlfile.Value, m *matrix, alreadyOffline bool) Step {
	var step Step
	if !item.IsMap() {
		item.Fail(`a step is written "- run: COMMAND"`)
		return step
	}
	hasRun := false
	known := item.Fields(yamlfile.Fields{
		"name": func(v yamlfile.Value) {
			if step.Name = v.Text(); usesTheMatrix().MatchString(step.Name) {
				v.Fail("the matrix is replaced only in image and env; remove it here, as the Check's name already has the values")
			}
		},
		"dir":     func(v yamlfile.Value) { step.Dir, _ = yamlfile.Parse(v, parseDir) },
		"timeout": func(v yamlfile.Value) { step.Timeout = v.Duration() },
		"when":    func(v yamlfile.Value) { step.When, _ = yamlfile.Parse(v, parseWhen) },
		"env":     func(v yamlfile.Value) { step.Env = readEnv(v, m) },
		"user":    func(v yamlfile.Value) { step.User, _ = yamlfile.Parse(v, parseUser) },
		"run": func(v yamlfile.Value) {
			var read bool
			step.Run, read = yamlfile.Parse(v, asTyped)
			hasRun = !read || strings.TrimSpace(step.Run) != ""
			p.checkScript(v, step.Run)
		},
		"network": func(v yamlfile.Value) {
			on, ok := yamlfile.Parse(v, yamlfile.ParseBool)
			step.Offline = ok && !on
			if on && alreadyOffline {
				v.Fail("an earlier step turned the network off, and that holds for the rest of the job; move this step before it")
			}
		},
	}, stepHints)
	if known && !hasRun {
		item.Fail(`this step has no command; add "run: COMMAND" to it, without a dash of its own`)
	}
	step.Name = StepName(step.Name, step.Run)
	return step
}

// checkScript keeps values from becoming shell text. Other expressions may be text that the script means to print.
func (p *parser) checkScript(v yamlfile.Value, script string) {
	if !strings.Contains(script, "${{") {
		return
	}
	if !usesTheMatrix().MatchString(script) {
		p.warn(v, "${{ }} is not replaced in run, and the shell gets it as it stands; use a FIREBREAK_ variable")
		return
	}
	variable := "MATRIX_NAME"
	if ref := reference().FindString(script); ref != "" {
		variable = matrixVariable(referenceName(ref))
	}
	v.Fail(fmt.Sprintf(`the matrix is not replaced in run; write "$%s", or set a variable of your own under env`, variable))
}

func parseWhen(s string) (When, error) {
	when, ok := map[string]When{"success": OnSuccess, "failure": OnFailure, "always": Always}[strings.ToLower(s)]
	if !ok {
		return "", fmt.Errorf("%q must be success, failure or always", s)
	}
	return when, nil
}

// StepName returns name, or else the first line of command, short and safe to show.
func StepName(name, command string) string {
	if name = strings.TrimSpace(name); name == "" {
		name, _, _ = strings.Cut(strings.TrimSpace(command), "\n")
	}
	return text.Head(text.Line(name), maxStepName)
}
