package poollink

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/time/rate"

	"github.com/firebreak-ci/firebreak/internal/actions/program"
	"github.com/firebreak-ci/firebreak/internal/github"
)

const (
	pieceSize = 128 << 10
	// A worker's check is three questions, and comes at most once a minute. Each is paid for from the App's rate limit.
	questionsAtOnce, questionEvery = 12, 15 * time.Second
	questionTime, downloadTime     = time.Minute, time.Hour
)

// GitHub is a github.App.
type GitHub interface {
	RunnerDownloadFor(ctx context.Context, s github.Scope, arch string) (github.Download, error)
	RunnerDeprecation(ctx context.Context, s github.Scope, version string) (github.Deprecation, error)
	OpenDownload(context.Context, github.Download) (io.ReadCloser, error)
}

// A desk asks GitHub about the runner program for one worker, which chooses neither the scope nor the address.
type desk struct {
	*Remote
	allowance *rate.Limiter
	offer     github.Download
	// download is nil unless one is under way.
	download      io.Reader
	closeDownload func()
}

func (r *Remote) answerQuestions() error {
	c, err := r.open(opening{Programs: true}, maxText)
	if err != nil {
		return err
	}
	d := &desk{Remote: r, allowance: rate.NewLimiter(rate.Every(questionEvery), questionsAtOnce)}
	defer d.endDownload()
	for {
		q, err := receive[question](c)
		if err != nil {
			return err
		}
		a, err := d.answer(q)
		a.result = resultOf(err)
		if err := send(c, a); err != nil {
			return err
		}
	}
}

func (d *desk) answer(q question) (a answer, err error) {
	if q.More {
		return d.more()
	}
	d.endDownload()
	d.mu.Lock()
	scope := d.scope
	d.mu.Unlock()
	ctx, cancel := context.WithTimeout(d.life, questionTime)
	defer cancel()
	switch {
	case scope == github.Scope{}:
		err = errors.New("control has given this worker no pool")
	case !d.allowance.Allow():
		err = errors.New("this worker has asked control about the runner too often")
	case q.Offer:
		d.offer, err = d.o.GitHub.RunnerDownloadFor(ctx, scope, d.o.Arch)
		a.Version, a.SHA256 = d.offer.Version, d.offer.SHA256
	case program.IsVersion(q.Expiry):
		a.Expiry, err = d.o.GitHub.RunnerDeprecation(ctx, scope, q.Expiry)
	case q.Open && d.offer.SHA256 != "":
		err = d.beginDownload()
	default:
		err = errProtocol
	}
	return a, err
}

func (d *desk) beginDownload() error {
	ctx, cancel := context.WithTimeout(d.life, downloadTime)
	body, err := d.o.GitHub.OpenDownload(ctx, d.offer)
	if err != nil {
		cancel()
		return err
	}
	d.download, d.closeDownload = body, func() {
		cancel()
		_ = body.Close()
	}
	return nil
}

func (d *desk) more() (answer, error) {
	if d.download == nil {
		return answer{}, errors.New("no download is under way")
	}
	piece, err := io.ReadAll(io.LimitReader(d.download, pieceSize))
	if err != nil || len(piece) == 0 {
		d.endDownload()
	}
	return answer{Piece: piece}, err
}

func (d *desk) endDownload() {
	if d.download != nil {
		d.closeDownload()
		d.download = nil
	}
}
