// Package backup copies a live single host's state into one file, and back. docs/backup.md has the format.
package backup

import (
	"errors"
	"strconv"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// format is the version of the archive.
const format = 1

// What the ledger calls a backup and a restore.
const (
	verbBackup  ledger.Verb = "state.backup"
	verbRestore ledger.Verb = "state.restore"
)

// The archive begins with its header, and ends with its manifest. All between have the names that they have in state_dir.
const (
	headerName   = "backup.json"
	databaseName = "firebreak.db"
	ledgerName   = "audit/ledger.db"
	keyName      = "audit/signing.key"
	manifestName = "manifest.json"

	auditFolder   = "audit"
	recordsFolder = "jobs"
)

// recordFile matches no name that begins with a dot: neither a way out of the folder, nor a blob that has not ended.
var recordFile = lazy.MustCompile(`^jobs/[\w-][\w.-]{0,127}/(0|[1-9]\d{0,8})/[\w-][\w.-]{0,127}$`)

// Warning is in each archive, and is said to whoever makes one.
const Warning = "this backup holds the key that signs the audit records, and private logs; keep it as secret as the host"

// header comes first, so that a newer format is refused before anything is written.
type header struct {
	Format  int       `json:"format"`
	Created time.Time `json:"created"`
	Warning string    `json:"warning"`
	// Checkpoint is that of the ledger in the archive.
	Checkpoint record.Checkpoint `json:"checkpoint"`
}

type manifest struct {
	Format int `json:"format"`
	// Files are all the members before the manifest, in order.
	Files []file `json:"files"`
	// Removals are those that retention logged while the archive was written. Their files may be missing from it.
	Removals []ledger.Removal `json:"removals"`
}

type file struct {
	Name   string        `json:"name"`
	Size   int64         `json:"size"`
	Digest record.Digest `json:"digest"`
}

// Summary describes an archive.
type Summary struct {
	Created time.Time
	// Entries counts those of its ledger.
	Entries int64
	// Digest is that of the whole file.
	Digest record.Digest
}

func (s Summary) String() string {
	return "made " + s.Created.Format(time.RFC3339) + ", with " + strconv.FormatInt(s.Entries, 10) + " entries in its ledger, " + string(s.Digest)
}

// CheckSingle refuses a fleet, whose state is not in state_dir.
func CheckSingle(c *config.Config) error {
	if c.Fleet() {
		return errors.New("this is a fleet, whose state is not on this host; back up the database with pg_dump, then the bucket, and keep a copy of audit.key_secret_file; docs/backup.md has the steps, and those to restore")
	}
	return nil
}
