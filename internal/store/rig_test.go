package store

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/postgres"
)

func placeAt(t testing.TB, url string) config.Place {
	return config.Place{Dir: t.TempDir(), Database: config.Database{URL: url}}
}

// daemonAt opens a place as a daemon does, for the length of the test.
func daemonAt(t testing.TB, place config.Place) *Store {
	t.Helper()
	s, err := Create(t.Context(), place)
	must.Do(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// atBoth runs a test at an empty place of each kind.
func atBoth(t *testing.T, test func(*testing.T, config.Place)) {
	t.Run("sqlite", func(t *testing.T) { test(t, config.In(t.TempDir())) })
	t.Run("postgres", func(t *testing.T) { test(t, placeAt(t, postgres.New(t))) })
}

// onBoth runs a test on a new database of each kind.
func onBoth(t *testing.T, test func(*testing.T, *Store)) {
	atBoth(t, func(t *testing.T, place config.Place) { test(t, daemonAt(t, place)) })
}
