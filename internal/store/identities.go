package store

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/disk"
	"github.com/firebreak-ci/firebreak/internal/units"
)

// Identity is what the operator has said of a worker.
type Identity struct {
	Name   string
	Labels []string
	// Hash is that of its token. It is nil for one that is known by its socket.
	Hash             []byte
	Created, Revoked time.Time
}

// WorkerStatus is what a worker has said of itself. Its texts are bounded, and on one line.
type WorkerStatus struct {
	Host string `json:"host"`
	Arch string `json:"arch"`
	// Release is Firebreak's version.
	Release        string `json:"release"`
	Backend        string `json:"backend"`
	BackendVersion string `json:"backend_version"`
	Emulated       bool   `json:"emulated"`
	Ready          bool   `json:"ready"`
	// Slots, CPUs and Memory are what it has for all jobs together.
	Slots    int          `json:"slots"`
	CPUs     int          `json:"cpus"`
	Memory   units.Size   `json:"memory"`
	Disk     units.Size   `json:"disk"`
	DiskFree units.Size   `json:"disk_free"`
	Room     units.Size   `json:"room"`
	Pools    []WaitingVMs `json:"pools,omitempty"`
	// Full and Stored are as in machine.Status.
	Full   bool       `json:"full,omitempty"`
	Stored disk.Usage `json:"stored,omitzero"`
}

// WaitingVMs counts those of one shape that no job has had yet.
type WaitingVMs struct {
	Image    string     `json:"image"`
	CPUs     int        `json:"cpus"`
	Memory   units.Size `json:"memory"`
	Disk     units.Size `json:"disk"`
	Warm     int        `json:"warm"`
	Spare    int        `json:"spare"`
	Starting int        `json:"starting"`
}

// KnownWorker is a worker with its last status. Seen is when that came, and is zero if none has.
type KnownWorker struct {
	Identity
	Status WorkerStatus
	Seen   time.Time
}

const identityColumns = `name, labels_json, hash, created_at, revoked_at`

func scanIdentity(scan scanner) (id Identity, err error) {
	var created, revoked sql.NullInt64
	err = scan(&id.Name, asJSON(&id.Labels), &id.Hash, &created, &revoked)
	id.Created, id.Revoked = timeOf(created), timeOf(revoked)
	return id, err
}

// Identities returns those of all workers that dial in, the revoked too.
func (s *Store) Identities(ctx context.Context) ([]Identity, error) {
	return query(ctx, s.reader, scanIdentity, `SELECT `+identityColumns+` FROM workers WHERE name NOT LIKE '`+nodeWorker+`%'`)
}

// Workers returns all, the revoked too, by name.
func (s *Store) Workers(ctx context.Context) ([]KnownWorker, error) {
	return query(ctx, s.reader, func(scan scanner) (w KnownWorker, err error) {
		var seen sql.NullInt64
		w.Identity, err = scanIdentity(func(to ...any) error { return scan(append(to, asJSON(&w.Status), &seen)...) })
		w.Seen = timeOf(seen)
		return w, err
	}, `SELECT `+identityColumns+`, status_json, seen_at FROM workers ORDER BY name`)
}

// AddWorker reports whether the name was free.
func (s *Store) AddWorker(ctx context.Context, id Identity) (added bool, err error) {
	names, err := query(ctx, s.db, column[string], `
		INSERT INTO workers (name, hash, labels_json, created_at) VALUES (?, ?, ?, ?) ON CONFLICT (name) DO NOTHING RETURNING name`,
		id.Name, orNull(id.Hash), asJSON(&id.Labels), s.now().UnixMilli())
	return len(names) > 0, err
}

func orNull(hash []byte) sql.Null[[]byte] { return sql.Null[[]byte]{V: hash, Valid: hash != nil} }

// LabelWorker replaces a worker's labels.
func (s *Store) LabelWorker(ctx context.Context, name string, labels []string) error {
	_, err := s.db.ExecContext(ctx, `UPDATE workers SET labels_json = ? WHERE name = ?`, asJSON(&labels), name)
	return err
}

// SetWorkerToken replaces the hash of a worker's token. Only with restore does that undo a revocation.
func (s *Store) SetWorkerToken(ctx context.Context, name string, hash []byte, restore bool) error {
	set := `hash = ?`
	if restore {
		set += `, revoked_at = NULL`
	}
	_, err := s.db.ExecContext(ctx, `UPDATE workers SET `+set+` WHERE name = ?`, orNull(hash), name)
	return err
}

// RevokeWorker shuts a worker out.
func (s *Store) RevokeWorker(ctx context.Context, name string) error {
	_, err := s.db.ExecContext(ctx, `UPDATE workers SET revoked_at = ? WHERE name = ? AND revoked_at IS NULL`, s.now().UnixMilli(), name)
	return err
}

// SetWorkerStatus notes that a worker has been heard from.
func (s *Store) SetWorkerStatus(ctx context.Context, name string, status WorkerStatus) error {
	_, err := s.db.ExecContext(repeatable(ctx, true), `UPDATE workers SET status_json = ?, seen_at = ? WHERE name = ?`, asJSON(&status), s.now().UnixMilli(), name)
	return err
}

// nodeWorker starts the name under which the worker inside a fleet's control node is listed. No other name has a colon.
const nodeWorker = "node:"

// NodeWorker returns that name.
func NodeWorker(node string) string { return nodeWorker + node }

// InNode reports whether the worker is inside a control node's own process. It has no token, and cannot be revoked.
func (w KnownWorker) InNode() bool { return strings.HasPrefix(w.Name, nodeWorker) }

// SetNodeStatus lists the worker inside this node, and forgets those of nodes that have been silent for a while.
func (s *Store) SetNodeStatus(ctx context.Context, labels []string, status WorkerStatus) error {
	now := s.now()
	_, err := s.db.ExecContext(ctx, `DELETE FROM workers WHERE name LIKE '`+nodeWorker+`%' AND seen_at < ?`, now.Add(-2*LeaseTime).UnixMilli())
	if err != nil {
		return err
	}
	_, err = s.db.ExecContext(repeatable(ctx, true), `
		INSERT INTO workers (name, labels_json, created_at, status_json, seen_at) VALUES (?, ?, ?, ?, ?)
		ON CONFLICT (name) DO UPDATE SET status_json = excluded.status_json, seen_at = excluded.seen_at`,
		NodeWorker(s.node), asJSON(&labels), now.UnixMilli(), asJSON(&status), now.UnixMilli())
	return err
}

// Placed says where an attempt runs. Worker is empty for the one inside the control node's own process.
type Placed struct{ Job, Worker, Node string }

// Listed returns the name of its row in Workers, which the worker inside a single host's daemon does not have.
func (p Placed) Listed() string { return cmp.Or(p.Worker, NodeWorker(p.Node)) }

// PlaceOf returns that of any attempt.
func (s *Store) PlaceOf(ctx context.Context, l Lease) (Placed, error) {
	p := Placed{Job: l.Job}
	err := s.reader.QueryRowContext(ctx, `SELECT worker, node FROM attempts WHERE job_id = ? AND number = ?`, l.Job, l.Attempt).Scan(&p.Worker, &p.Node)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return p, err
}

// Placements returns those of all running jobs.
func (s *Store) Placements(ctx context.Context) ([]Placed, error) {
	return query(ctx, s.reader, func(scan scanner) (p Placed, err error) {
		err = scan(&p.Job, &p.Worker, &p.Node)
		return p, err
	}, `SELECT j.id, a.worker, a.node FROM jobs j JOIN attempts a ON a.job_id = j.id AND a.number = j.attempt WHERE j.state = 'running' ORDER BY j.seq`)
}

// CheckWorkerTable says so if the daemon has yet to add the table of workers.
func (s *Store) CheckWorkerTable(ctx context.Context) error {
	has, err := s.hasTable(ctx, s.reader, "workers")
	if err == nil && !has {
		return errors.New("the database has an older format; start `firebreak serve` once to upgrade it")
	}
	return err
}
