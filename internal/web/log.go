package web

import (
	"context"
	"time"
	"unicode/utf8"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/logview"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

const (
	maxQuery = 256
	// searchTime is how long one request searches before it says where to go on, and lets another have a turn.
	searchTime = 2 * time.Second
)

func (c *call) logLines() (api.Lines, error) { return c.lines(record.LogFile) }

func (c *call) consoleLines() (api.Lines, error) { return c.lines(record.ConsoleFile) }

func (c *call) withLog(name record.Name, use func(log) error) error {
	dir, err := c.dir(name)
	if err != nil {
		return err
	}
	l, _, err := c.files().openLog(c.ctx(), dir.Path(name))
	if err != nil {
		return err
	}
	defer l.close()
	if err := c.unlessRemoved(l.file, ledger.Logs); err != nil {
		return err
	}
	return use(l)
}

func (c *call) lines(name record.Name) (window api.Lines, err error) {
	from, count, err := c.stretch(1, "count", 500, 2000)
	if err != nil {
		return window, err
	}
	err = c.withLog(name, func(l log) error {
		window.Total, window.Bytes = l.Lines(), l.Bytes()
		return c.share.drawing.do(c.ctx(), func() (err error) {
			window.Lines, err = l.Window(l.file, from, count)
			return err
		})
	})
	return window, err
}

func (c *call) searchLog() (found logview.Found, err error) {
	query := c.query.Get("q")
	from, limit, err := c.stretch(1, "limit", 200, 1000)
	if err != nil {
		return found, err
	} else if query == "" || utf8.RuneCountInString(query) > maxQuery || !utf8.ValidString(query) {
		return found, refuse(api.BadRequest, "q: give the text to look for, as 1 to %d characters of UTF-8", maxQuery)
	}
	err = c.withLog(record.LogFile, func(l log) error {
		return c.slowly(func() (err error) {
			ctx, cancel := context.WithTimeout(c.ctx(), searchTime)
			defer cancel()
			found, err = l.Search(ctx, l.file, query, from, limit)
			return err
		})
	})
	return found, err
}
