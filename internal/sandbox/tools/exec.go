package tools

import (
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/sandbox"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// kept is how much a model gets of each end of a stream.
const kept = 16 << 10

type execInput struct {
	Command   string `json:"command" jsonschema:"a line or a script for bash"`
	Directory string `json:"directory,omitempty" jsonschema:"where to run it, if not in /workspace"`
	Timeout   uint32 `json:"timeout_seconds,omitempty" jsonschema:"stop it after this long, if that is less than the sandbox's own limit"`
}

type execOutput struct {
	ExitCode int    `json:"exit_code"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	TimedOut bool   `json:"timed_out,omitempty"`
	Note     string `json:"note,omitempty" jsonschema:"what the sandbox's host saw, such as a connection that it denied"`
}

func (s Sandbox) exec(ctx context.Context, request *mcp.CallToolRequest, in execInput) (*mcp.CallToolResult, *execOutput, error) {
	e := sandbox.Exec{Script: in.Command, Dir: in.Directory, Timeout: time.Duration(in.Timeout) * time.Second}
	// An answer counts only for the command that it was about.
	question := fmt.Sprintf("run-%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", in.Command, in.Directory)))
	if answer, ok := request.Params.InputResponses[question].(*mcp.ElicitResult); ok {
		if e.Answer = sandbox.Declined; answer.Action == "accept" {
			e.Answer = sandbox.Approved
		}
	}
	var stdout, stderr ends
	result, err := s.do(ctx, sandbox.Call{Exec: &e}, sandbox.Streams{Stdout: &stdout, Stderr: &stderr})
	switch can := request.ClientCapabilities(); {
	case err != nil:
		return nil, nil, err
	case result.Question != "" && (can == nil || can.Elicitation == nil):
		return nil, nil, fmt.Errorf("the command has not run: %s, and this client has no way to ask the user (sandbox.commands)", result.Question)
	case result.Question != "":
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{question: &mcp.ElicitParams{
			Message: fmt.Sprintf("Run this in the sandbox? You are asked because %s.\n\n%s", result.Question, text.Plain(in.Command)),
			RequestedSchema: struct {
				Type       string   `json:"type"`
				Properties struct{} `json:"properties"`
			}{Type: "object"},
		}}}, nil, nil
	case result.TimedOut:
		result.ExitCode = report.ExitTimeout
	}
	return nil, &execOutput{result.ExitCode, stdout.String(), stderr.String(), result.TimedOut, result.Note}, nil
}

// ends keeps the start and the end of a stream.
type ends struct {
	head, tail []byte
	size       int64
}

func (e *ends) Write(p []byte) (int, error) {
	n := min(len(p), kept-len(e.head))
	e.head, e.tail, e.size = append(e.head, p[:n]...), append(e.tail, p[n:]...), e.size+int64(len(p))
	e.tail = e.tail[max(len(e.tail)-kept, 0):]
	return len(p), nil
}

func (e *ends) String() string {
	gap := ""
	if cut := e.size - int64(len(e.head)+len(e.tail)); cut > 0 {
		gap = fmt.Sprintf("\n[%d bytes left out]\n", cut)
	}
	return strings.ToValidUTF8(string(e.head)+gap+string(e.tail), "\uFFFD")
}
