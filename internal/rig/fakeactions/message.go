package fakeactions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// Script is what a workflow file says that a job does. Its text is taken as it is, but for a value that is all one "${{ expression }}".
type Script struct {
	Env   map[string]string
	Steps []Step
}

// Step has either Run, or Uses in the form "owner/name@ref".
type Step struct {
	ID, Name string
	// If is a whole condition, with its status function. It is success() if empty.
	If        string
	Run, Uses string
	With, Env map[string]string
}

// message is the job as the runner gets it: a workflow that has been parsed, and what its expressions can read.
func (j *Job) message() object {
	steps := []object{}
	for i, step := range j.script.Steps {
		steps = append(steps, step.message(i))
	}
	return object{
		"messageType": "RunnerJobRequest", "jobId": j.id, "jobName": "__default", "jobDisplayName": j.Queued.Name,
		"plan": object{"planId": j.plan, "planType": "actions"}, "timeline": object{"id": j.plan},
		"resources": object{"endpoints": []object{{
			"name": "SystemVssConnection", "url": "https://" + runHost + "/",
			"authorization": object{"scheme": "OAuth", "parameters": object{"AccessToken": j.token}},
		}}},
		"variables": object{
			"system.github.job":              object{"value": j.Queued.Name},
			"system.github.token":            object{"value": j.githubToken, "isSecret": true},
			"system.github.launch_endpoint":  object{"value": "https://" + launchHost},
			"system.github.results_endpoint": object{"value": "https://" + resultsHost + "/"},
			// Without the storage's own client, this runner fails to upload a log of more than one block.
			"system.github.results_upload_with_sdk": object{"value": "true"},
		},
		// The runner evaluates no expression in a place where one of the contexts that it may use is missing.
		"contextData": object{
			"github": dictionary(j.githubContext()), "matrix": nil,
			"strategy": dictionary(nil), "needs": dictionary(nil), "inputs": dictionary(nil), "vars": dictionary(nil),
		},
		"environmentVariables": []object{mapping(j.script.Env)},
		"steps":                steps,
	}
}

func (s Step) message(index int) object {
	reference, inputs := object{"type": "script"}, map[string]string{"script": s.Run}
	if name, ref, ok := strings.Cut(s.Uses, "@"); ok {
		reference, inputs = object{"type": "repository", "repositoryType": "GitHub", "name": name, "ref": ref}, s.With
	}
	id := cmp.Or(s.ID, fmt.Sprint("__step_", index))
	step := object{
		"type": "action", "id": uuid.NewString(), "name": id, "contextName": id, "condition": cmp.Or(s.If, "success()"),
		"reference": reference, "inputs": mapping(inputs), "environment": mapping(s.Env),
	}
	if s.Name != "" {
		step["displayNameToken"] = scalar(s.Name)
	}
	return step
}

// The runner's numbers for the kinds of node in a workflow, and in a context.
const (
	stringNode, mappingNode, expressionNode = 0, 2, 3
	dictionaryData                          = 2
)

func scalar(text string) object {
	if expression, ok := strings.CutPrefix(text, "${{"); ok && strings.HasSuffix(expression, "}}") {
		return object{"type": expressionNode, "expr": strings.TrimSpace(strings.TrimSuffix(expression, "}}"))}
	}
	return object{"type": stringNode, "lit": text}
}

func mapping(values map[string]string) object {
	pairs := []object{}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, object{"key": key, "value": scalar(values[key])})
	}
	return object{"type": mappingNode, "map": pairs}
}

func dictionary(values object) object {
	pairs := []object{}
	for key, value := range values {
		if inner, ok := value.(object); ok {
			value = dictionary(inner)
		}
		pairs = append(pairs, object{"k": key, "v": value})
	}
	return object{"t": dictionaryData, "d": pairs}
}
