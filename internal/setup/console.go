package setup

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/text"
)

// console is the terminal, or the pipes that stand in its place.
type console struct {
	in    io.Reader
	out   io.Writer
	typed chan string
}

// say writes a line, which may quote GitHub or a stranger.
func (c *console) say(format string, args ...any) {
	fmt.Fprintln(c.out, text.Plain(fmt.Sprintf(format, args...)))
}

// lines returns what is typed, and is closed at the end of the input.
func (c *console) lines() <-chan string {
	if c.typed == nil {
		c.typed = make(chan string)
		go func() {
			defer close(c.typed)
			for scanner := bufio.NewScanner(c.in); scanner.Scan(); {
				c.typed <- strings.TrimSpace(scanner.Text())
			}
		}()
	}
	return c.typed
}

// prompt returns the answer, or fallback for an empty line.
func (c *console) prompt(ctx context.Context, question, fallback string) (string, error) {
	if fallback != "" {
		question += " [" + fallback + "]"
	}
	fmt.Fprint(c.out, text.Plain(question)+": ")
	select {
	case <-ctx.Done():
		c.say("")
		return "", fmt.Errorf("%w; nothing has been registered", context.Cause(ctx))
	case line, ok := <-c.lines():
		if !ok {
			c.say("")
			return "", errors.New("the input ended before an answer; nothing has been registered")
		}
		return cmp.Or(line, fallback), nil
	}
}

// confirm takes anything but yes for no.
func (c *console) confirm(ctx context.Context, question string) (bool, error) {
	answer, err := c.prompt(ctx, question+" (yes or no)", "no")
	return strings.EqualFold(answer, "yes") || strings.EqualFold(answer, "y"), err
}
