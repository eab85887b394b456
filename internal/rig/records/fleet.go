package records

import (
	"fmt"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/bucket"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
)

// Fleet is what control nodes share: a real PostgreSQL, and a real bucket.
type Fleet struct {
	*bucket.Bucket
	database, keySecret string
}

// NewFleet returns an empty one.
func NewFleet(t testing.TB) *Fleet {
	t.Helper()
	return &Fleet{bucket.New(t), postgres.New(t), KeySecretFile(t)}
}

// Config returns the lines that make a node one of the fleet's. audit is more keys for that section, such as "retention: {logs: 1d}".
func (f *Fleet) Config(audit string) string {
	return fmt.Sprintf("database: %q\n%saudit: {key_secret_file: %q, %s}\n", f.database, f.YAML(), f.keySecret, audit)
}
