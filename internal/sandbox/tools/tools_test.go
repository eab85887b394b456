package tools

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAModelCanPageThroughAnyText(t *testing.T) {
	text := strings.Repeat("a line\r\n", 50_000) + "the last"
	var read string
	for lines := (Lines{Offset: 1}); lines.Offset > 0; {
		page := must.Get(lines.of([]byte(text)))
		must.Equal(t, "the page is bounded", len(page.Content) <= maxText, true)
		read, lines.Offset = read+page.Content, page.NextOffset
	}
	must.Equal(t, "all was read", read == text, true)
	must.Equal(t, "some lines", *must.Get(Lines{2, 1}.of([]byte("a\nb\nc\n"))), textOutput{Content: "b\n", NextOffset: 3})
	must.Equal(t, "an empty file", *must.Get(Lines{}.of(nil)), textOutput{})
	must.Equal(t, "a binary one", *must.Get(Lines{}.of([]byte{0xff})), textOutput{Content: "/w==", Base64: true})
	for why, data := range map[string]string{"only 1 lines": "a\n", "line 2 has": "a\n" + strings.Repeat("b", maxText+1), "not text": strings.Repeat("\x00", maxText+1)} {
		_, err := Lines{Offset: 2}.of([]byte(data))
		must.Fail(t, err, why)
	}
}

func TestLongOutputKeepsItsEnds(t *testing.T) {
	var e ends
	fmt.Fprint(&e, "start\xff", strings.Repeat("-", 2*kept-10))
	must.Lack(t, e.String(), "left out")
	fmt.Fprint(&e, strings.Repeat("-", 101), "end")
	must.Equal(t, "what is kept", strings.ReplaceAll(e.String(), "-", ""), "start\uFFFD\n[100 bytes left out]\nend")
}

func TestEveryToolSaysWhyThereIsNoSandbox(t *testing.T) {
	ours, theirs := mcp.NewInMemoryTransports()
	server := NewServer("1", func(context.Context) (string, error) { return "", errors.New("it holds secrets") })
	defer must.Get(server.Connect(t.Context(), ours, nil)).Close()
	client := must.Get(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), theirs, nil))
	defer client.Close()
	for name, arguments := range map[string]map[string]string{
		"exec": {"command": "ls"}, "read_file": {"path": "a"}, "write_file": {"path": "a", "content": ""},
		"edit_file": {"path": "a", "old_string": "a", "new_string": ""}, "diff": {}, "open_pr": {"title": "a"},
	} {
		result := must.Get(client.CallTool(t.Context(), &mcp.CallToolParams{Name: name, Arguments: arguments}))
		must.Equal(t, name, fmt.Sprint(result.IsError, " ", result.Content[0].(*mcp.TextContent).Text), "true it holds secrets")
	}
}
