package audit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/firebreak-ci/firebreak/internal/archive"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// entrySource is what the index needs of the ledger.
type entrySource interface {
	Entries(ctx context.Context, from int64, limit int) ([]ledger.Entry, error)
	EntriesOf(ctx context.Context, job string) ([]ledger.Entry, error)
	Archive() *archive.Archive
}

// Index is the open index. It is safe for concurrent use, and several processes may have it open.
type Index struct {
	config *config.Config
	ledger entrySource
	// fileMu guards database, which is another after damage.
	fileMu sync.Mutex
	*database
	closed bool
	// catching has a value while this process catches up.
	catching chan struct{}

	jobsMu sync.Mutex
	jobs   *store.Store
}

func indexPath(stateDir string) string { return filepath.Join(stateDir, "audit", "index.db") }

// Open opens the index of c's state folder. One that is missing, of another format, or damaged, starts empty.
func Open(ctx context.Context, c *config.Config, l *ledger.Ledger) (*Index, error) {
	x := &Index{config: c, ledger: l, catching: make(chan struct{}, 1)}
	// A fleet's ledger is not in this folder, and so has not made it.
	if err := os.MkdirAll(filepath.Dir(indexPath(c.StateDir)), 0o700); err != nil {
		return nil, err
	}
	if err := x.connect(ctx, false); err != nil {
		return nil, err
	}
	return x, nil
}

// Close leaves the ledger open.
func (x *Index) Close() error {
	x.jobsMu.Lock()
	defer x.jobsMu.Unlock()
	x.fileMu.Lock()
	defer x.fileMu.Unlock()
	x.closed = true
	err := x.close()
	if x.jobs != nil {
		err = errors.Join(err, x.jobs.Close())
	}
	return err
}

func (x *Index) clear(ctx context.Context) error {
	return x.transact(ctx, writing, func(t *tx) error { t.reset(); return nil })
}

// Reindex throws the index away and reads every record again. Searches go on meanwhile, and say what they lack.
func (x *Index) Reindex(ctx context.Context) error {
	if err := againIfReplaced(func() error { return x.clear(ctx) }); err != nil {
		return err
	}
	return x.CatchUp(ctx)
}

// Through returns how many of the ledger's entries are in the index. It falls while that is rebuilt.
func (x *Index) Through(ctx context.Context) (int64, error) {
	p, err := x.progress(ctx)
	if errors.Is(err, errReplaced) {
		p, err = x.progress(ctx)
	}
	return p.through, err
}

func (x *Index) progress(ctx context.Context) (p progress, err error) {
	err = x.transact(ctx, reading, func(t *tx) error { p = t.progress(); return nil })
	return p, err
}
