// Package tools offers a sandbox to a coding agent, over the Model Context Protocol.
//
// It is only a client of the sandbox, and so has no token to lose and no verdict to give.
package tools

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/firebreak-ci/firebreak/internal/sandbox"
)

const instructions = `These tools work in one Linux VM that has a copy of the repository in /workspace. Use them for every command and every file.
Files and background processes last between calls, but each exec is a new shell. The network reaches only the hosts that the user allowed.
The user's own folder does not change: the work comes back through diff or open_pr.`

// Sandbox returns the id of the one that all tools use. It may wait for that to start.
type Sandbox func(context.Context) (string, error)

func (s Sandbox) do(ctx context.Context, call sandbox.Call, streams sandbox.Streams) (sandbox.Result, error) {
	id, err := s(ctx)
	if err != nil {
		return sandbox.Result{}, err
	}
	return sandbox.Do(ctx, id, call, streams)
}

// NewServer returns a server with all the tools.
func NewServer(version string, s Sandbox) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "firebreak", Title: "Firebreak sandbox", Version: version}, &mcp.ServerOptions{Instructions: instructions})
	reads := &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	writes := &mcp.ToolAnnotations{OpenWorldHint: new(false)}
	mcp.AddTool(server, &mcp.Tool{
		Name: "exec", Description: "Run a shell command in the sandbox, and return its exit code and output. Of long output, the start and the end are kept. " +
			"Start a server in the background with its output in a file.",
	}, s.exec)
	mcp.AddTool(server, &mcp.Tool{Name: "read_file", Description: "Read a file of the workspace, or some of its lines.", Annotations: reads}, s.readFile)
	mcp.AddTool(server, &mcp.Tool{Name: "write_file", Description: "Create or replace a file of the workspace, and any folders that it needs.", Annotations: writes}, s.writeFile)
	mcp.AddTool(server, &mcp.Tool{Name: "edit_file", Description: "Replace exact text in a file of the workspace.", Annotations: writes}, s.editFile)
	mcp.AddTool(server, &mcp.Tool{
		Name: "diff", Description: "Return all changes since the sandbox was made, committed there or not, as a patch. Files that git ignores are left out.", Annotations: reads,
	}, s.diff)
	mcp.AddTool(server, &mcp.Tool{
		Name: "open_pr", Annotations: &mcp.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(true)},
		Description: "Put the diff on a new branch as one commit, and open a draft pull request on the repository that the user configured. " +
			"It is refused if it holds a secret, or changes a workflow or the job file without the user's permission.",
	}, s.openPR)
	return server
}
