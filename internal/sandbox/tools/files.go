package tools

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/firebreak-ci/firebreak/internal/sandbox"
)

// maxText is how much of a file or a patch a model gets at once.
const maxText = 128 << 10

// Lines chooses some of a text.
type Lines struct {
	Offset uint32 `json:"offset,omitempty" jsonschema:"the first line to return, counted from 1"`
	Limit  uint32 `json:"limit,omitempty" jsonschema:"the most lines to return"`
}

type textOutput struct {
	Content    string `json:"content"`
	Base64     bool   `json:"base64,omitempty" jsonschema:"the file is not text, and content is all of it in base64"`
	NextOffset uint32 `json:"next_offset,omitempty" jsonschema:"there is more, from this line on"`
}

func (l Lines) of(data []byte) (*textOutput, error) {
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		if len(data) > maxText {
			return nil, fmt.Errorf("the file is not text, and has %d bytes; look at it with exec", len(data))
		}
		return &textOutput{Content: base64.StdEncoding.EncodeToString(data), Base64: true}, nil
	}
	var chosen []byte
	first, number := max(l.Offset, 1), uint32(0)
	for line := range bytes.Lines(data) {
		switch number++; {
		case number < first:
		case number == first && len(line) > maxText:
			return nil, fmt.Errorf("line %d has %d bytes; look at it with exec, or go on from the next", number, len(line))
		case l.Limit > 0 && number-first >= l.Limit || len(chosen)+len(line) > maxText:
			return &textOutput{Content: string(chosen), NextOffset: number}, nil
		default:
			chosen = append(chosen, line...)
		}
	}
	if first > max(number, 1) {
		return nil, fmt.Errorf("there are only %d lines", number)
	}
	return &textOutput{Content: string(chosen)}, nil
}

func (s Sandbox) text(ctx context.Context, call sandbox.Call, lines Lines) (*mcp.CallToolResult, *textOutput, error) {
	var data bytes.Buffer
	if _, err := s.do(ctx, call, sandbox.Streams{Stdout: &data}); err != nil {
		return nil, nil, err
	}
	out, err := lines.of(data.Bytes())
	return nil, out, err
}

type readInput struct {
	Path string `json:"path" jsonschema:"relative to /workspace, or beginning with it"`
	Lines
}

func (s Sandbox) readFile(ctx context.Context, _ *mcp.CallToolRequest, in readInput) (*mcp.CallToolResult, *textOutput, error) {
	return s.text(ctx, sandbox.Call{Read: &sandbox.File{Path: in.Path}}, in.Lines)
}

func (s Sandbox) diff(ctx context.Context, _ *mcp.CallToolRequest, lines Lines) (*mcp.CallToolResult, *textOutput, error) {
	return s.text(ctx, sandbox.Call{Diff: true}, lines)
}

type writeInput struct {
	Path    string `json:"path" jsonschema:"relative to /workspace, or beginning with it"`
	Content string `json:"content"`
	Base64  bool   `json:"base64,omitempty" jsonschema:"content is in base64, for a file that is not text"`
}

type writeOutput struct {
	Bytes int `json:"bytes"`
}

func (s Sandbox) writeFile(ctx context.Context, _ *mcp.CallToolRequest, in writeInput) (_ *mcp.CallToolResult, _ *writeOutput, err error) {
	content := []byte(in.Content)
	if in.Base64 {
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return nil, nil, fmt.Errorf("content is not base64: %w", err)
		}
	}
	_, err = s.do(ctx, sandbox.Call{Write: &sandbox.File{Path: in.Path}}, sandbox.Streams{Input: bytes.NewReader(content)})
	return nil, &writeOutput{len(content)}, err
}

type editInput struct {
	Path string `json:"path" jsonschema:"relative to /workspace, or beginning with it"`
	Old  string `json:"old_string" jsonschema:"the text to replace, exactly as the file has it"`
	New  string `json:"new_string"`
	All  bool   `json:"replace_all,omitempty" jsonschema:"without this, old_string must be there only once"`
}

type editOutput struct {
	Replaced int `json:"replaced"`
}

func (s Sandbox) editFile(ctx context.Context, _ *mcp.CallToolRequest, in editInput) (*mcp.CallToolResult, *editOutput, error) {
	result, err := s.do(ctx, sandbox.Call{Edit: &sandbox.Edit{File: sandbox.File{Path: in.Path}, Old: in.Old, New: in.New, All: in.All}}, sandbox.Streams{})
	return nil, &editOutput{result.Replaced}, err
}

type pullInput struct {
	Title string `json:"title" jsonschema:"one line, which is also the commit's message"`
	Body  string `json:"body,omitempty" jsonschema:"Markdown, up to 16 KiB"`
}

type pullOutput struct {
	URL    string `json:"url"`
	Branch string `json:"branch"`
}

func (s Sandbox) openPR(ctx context.Context, _ *mcp.CallToolRequest, in pullInput) (*mcp.CallToolResult, *pullOutput, error) {
	result, err := s.do(ctx, sandbox.Call{OpenPR: &sandbox.PullRequest{Title: in.Title, Body: in.Body}}, sandbox.Streams{})
	return nil, &pullOutput{result.URL, result.Branch}, err
}
