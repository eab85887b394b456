package web

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// A browser is given no type that it would run or lay out.
const plainText, anyBytes = "text/plain; charset=utf-8", "application/octet-stream"

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9._+-]+`)

// safeName keeps the end of a name, where its type is.
func safeName(name string) string {
	name = unsafeInName.ReplaceAllString(name[strings.LastIndexByte(name, '/')+1:], "_")
	if name = strings.Trim(name[max(len(name)-120, 0):], ".-"); name == "" {
		return "file"
	}
	return name
}

// download is the body of one. Each piece goes out only if the caller is still allowed it once it has been read.
type download struct {
	c      *call
	status int
}

func (d download) Write(piece []byte) (int, error) {
	if err := d.c.stillAllowed(); err != nil {
		return 0, err
	}
	if !d.c.w.begun {
		d.c.w.WriteHeader(d.status)
	}
	return d.c.w.Write(piece)
}

// attach has write send a body, which a browser can only save. Until its first piece, an error is still answered as one.
func (c *call) attach(name, media string, status int, write func(io.Writer) error) error {
	release := c.share.downloads.take(c.who)
	if release == nil {
		return refuse(api.TooMany, "too many downloads are under way; let one finish, and try again")
	}
	defer release()
	c.leave()
	h := c.w.Header()
	h.Set("Content-Type", media)
	h.Set("Content-Disposition", `attachment; filename="`+safeName(name)+`"`)
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'; frame-ancestors 'none'")
	body := download{c, status}
	if c.r.Method != http.MethodHead {
		if err := write(body); err != nil || c.w.begun {
			return err
		}
	}
	_, err := body.Write(nil)
	return err
}

func (c *call) attachBytes(name, media string, status int, from io.Reader, size int64) error {
	c.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	return c.attach(name, media, status, func(w io.Writer) error {
		n, err := io.CopyBuffer(w, io.LimitReader(from, size), make([]byte, min(size+1, maxPiece)))
		if err == nil && n < size {
			return io.ErrUnexpectedEOF
		}
		return err
	})
}

var oneRange = regexp.MustCompile(`^bytes=\s*(\d{0,18})-(\d{0,18})$`)

// wantedRange returns the bytes of a file that a Range header asks for. One that it does not understand asks for all.
func wantedRange(header string, size int64) (start, end int64, partial bool) {
	m := oneRange.FindStringSubmatch(header)
	if m == nil || m[1]+m[2] == "" {
		return 0, size, false
	}
	first, _ := strconv.ParseInt(m[1], 10, 64)
	last, _ := strconv.ParseInt(m[2], 10, 64)
	switch {
	case m[1] == "":
		return max(size-last, 0), size, true
	case m[2] == "":
		return first, size, true
	case last < first:
		return 0, size, false
	default:
		return first, min(last+1, size), true
	}
}

// attachFile sends one of the attempt's files. They only grow, so a range stays good.
func (c *call) attachFile(f file, name, media string) error {
	h, status, tag := c.w.Header(), http.StatusOK, fmt.Sprintf(`"%d-%d"`, c.attempt, f.size)
	h.Set("Accept-Ranges", "bytes")
	h.Set("ETag", tag)
	h.Set("Firebreak-Attempt", strconv.Itoa(c.attempt))
	// The job was read before the file was measured, so if it had ended, this is all.
	h.Set("Firebreak-Complete", strconv.FormatBool(c.job.State == store.Completed || (c.attempt > 0 && !c.running())))
	start, end, partial := wantedRange(c.r.Header.Get("Range"), f.size)
	switch unchanged := c.r.Header.Get("If-Range"); {
	case unchanged != "" && unchanged != tag:
		start, end = 0, f.size
	case partial && start >= end:
		if err := c.stillAllowed(); err != nil {
			return err
		}
		h.Set("Content-Range", fmt.Sprintf("bytes */%d", f.size))
		return refuse(api.BadRange, "the file has %d bytes so far; ask for a range that starts before that", f.size)
	case partial:
		status = http.StatusPartialContent
		h.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", start, end-1, f.size))
	}
	return c.attachBytes(c.fileName(name), media, status, io.NewSectionReader(f, start, end-start), end-start)
}

func (c *call) fileName(name string) string {
	return fmt.Sprintf("%s-%d-%s", c.job.ID, c.attempt, name)
}

func (c *call) downloadLog() error { return c.downloadText(record.LogFile, "log.txt") }

func (c *call) downloadConsole() error { return c.downloadText(record.ConsoleFile, "console.txt") }

func (c *call) downloadText(of record.Name, name string) error {
	f, err := c.open(of)
	if err != nil {
		return err
	}
	defer f.close()
	if err := c.unlessRemoved(f, ledger.Logs); err != nil {
		return err
	}
	return c.attachFile(f, name, plainText)
}
