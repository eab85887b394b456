package web

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// questionTime bounds one page of an answer.
const questionTime = 90 * time.Second

// ask puts a question to the index, in its turn.
func ask[T any](c *call, q audit.Query, question func(*audit.Index, context.Context, audit.Query) (T, error)) (answer T, err error) {
	err = c.questions.do(c.ctx(), func() (err error) {
		ctx, cancel := context.WithTimeout(c.ctx(), questionTime)
		defer cancel()
		answer, err = question(c.Index, ctx, q)
		return err
	})
	return answer, err
}

// asks answers with one page.
func asks[T any](question func(*audit.Index, context.Context, audit.Query) (T, error)) handler {
	return gives(func(c *call) (answer T, err error) {
		q, err := audit.ParseQuery(c.query)
		if err != nil {
			return answer, err
		}
		return ask(c, q, question)
	})
}

type rows interface {
	WriteCSV(io.Writer) error
	WriteJSONLines(io.Writer) error
}

func resultEnds(r audit.Result) (string, audit.Coverage) { return r.Next, r.Coverage }

func findingsEnds(l audit.FindingList) (string, audit.Coverage) { return l.Next, l.Coverage }

// table is asks, or with a format a download of all the pages. A file has no place for
// the coverage, so that goes into its name, which stays with it, and into headers.
func table[T rows](name string, question func(*audit.Index, context.Context, audit.Query) (T, error), ends func(T) (next string, c audit.Coverage)) handler {
	return handler{json: reflect.TypeFor[T](), media: anyBytes, serve: func(c *call) error {
		format, err := oneOf("format", c.query.Get("format"), []string{"json", "jsonl", "csv"})
		if err != nil {
			return err
		} else if format == "" || format == "json" {
			return asks(question).serve(c)
		}
		q, err := audit.ParseQuery(c.query)
		if err != nil {
			return err
		}
		q.Limit = cmp.Or(q.Limit, 2000)
		page, err := ask(c, q, question)
		if err != nil {
			return err
		}
		_, covers := ends(page)
		return c.attachStream(describeCoverage(c, name, covers)+"."+format, anyBytes, func(w io.Writer) error {
			for first := true; err == nil; first = false {
				if err := writeRows(w, page, format, first); err != nil {
					return err
				} else if q.Cursor, _ = ends(page); q.Cursor == "" {
					break
				}
				page, err = ask(c, q, question)
			}
			return err
		})
	}}
}

func describeCoverage(c *call, name string, covers audit.Coverage) (fileName string) {
	const stamp = "20060102T1504Z"
	c.w.Header().Set("Firebreak-Covers-To", covers.To.UTC().Format(time.RFC3339))
	c.w.Header().Set("Firebreak-Unseen", strconv.Itoa(covers.Unseen))
	from := "no-records"
	if !covers.From.IsZero() {
		from = covers.From.UTC().Format(stamp)
		c.w.Header().Set("Firebreak-Covers-From", covers.From.UTC().Format(time.RFC3339))
	}
	return fmt.Sprintf("%s-%s-to-%s-%d-unseen", name, from, covers.To.UTC().Format(stamp), covers.Unseen)
}

func writeRows(w io.Writer, page rows, format string, first bool) error {
	if format == "jsonl" {
		return page.WriteJSONLines(w)
	} else if first {
		return page.WriteCSV(w)
	}
	var whole bytes.Buffer
	if err := page.WriteCSV(&whole); err != nil {
		return err
	}
	_, afterHeading, _ := bytes.Cut(whole.Bytes(), []byte("\n"))
	_, err := w.Write(afterHeading)
	return err
}

func (c *call) ledgerPage() (api.Ledger, error) {
	before, err := c.number("before", maxPosition, 0, maxPosition)
	if err != nil {
		return api.Ledger{}, err
	}
	limit, err := c.number("limit", 100, 1, 1000)
	if err != nil {
		return api.Ledger{}, err
	}
	size, err := c.Ledger.Size(c.ctx())
	if err != nil {
		return api.Ledger{}, err
	}
	before = min(before, size)
	from := max(before-limit, 0)
	page, err := c.Ledger.Page(c.ctx(), from, int(before-from))
	slices.Reverse(page.Entries)
	return api.Ledger{Entries: append([]ledger.Entry{}, page.Entries...), Size: page.Size, Checkpoint: page.Checkpoint, Next: from}, err
}

func (c *call) keys() (api.Keys, error) {
	keys, err := c.Ledger.PublicKeys(c.ctx())
	return api.Keys{Keys: keys}, err
}
