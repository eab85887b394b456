package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/units"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// Audit says what becomes of jobs' records.
type Audit struct {
	Findings  Findings
	Retention Retention
	SIEM      Destinations
	// KeySecretFile holds the secrets under which a fleet keeps its signing key.
	KeySecretFile string
}

// Findings says what is worth a security team's notice.
type Findings struct {
	// Upload is how much a job may send without one.
	Upload units.Size
	// FullCPU is how long it may keep all its CPUs busy.
	FullCPU time.Duration
}

// Retention says how long the parts of a record stay.
type Retention struct {
	Events, Logs, Artifacts Age
	// Spare is how long a log is safe from a lack of space.
	Spare Age
	// KeepFree is zero unless it is set: see Config.KeepFree.
	KeepFree units.Size
	// Budget, if set, bounds all logs and artifacts that are not held.
	Budget units.Size
}

// Age is the time since a record's end.
type Age time.Duration

const (
	// Forever is the age that nothing reaches.
	Forever Age = 0
	// Day is 24 hours.
	Day = Age(24 * time.Hour)
)

func (a Age) String() string {
	switch {
	case a == Forever:
		return "forever"
	case a%Day == 0:
		return fmt.Sprintf("%dd", a/Day)
	default:
		return units.Duration(time.Duration(a))
	}
}

func (a Age) exceeds(b Age) bool { return b != Forever && (a == Forever || a > b) }

func defaultAudit() Audit {
	return Audit{
		Findings:  Findings{Upload: 100 * units.MiB, FullCPU: 20 * time.Minute},
		Retention: Retention{Events: 400 * Day, Logs: 400 * Day, Artifacts: 400 * Day, Spare: 7 * Day},
	}
}

// RoomForAJob is the free space below which a job of the default size is refused.
func (c *Config) RoomForAJob() units.Size {
	return c.Limits.FreeDisk + c.Jobs.Defaults.Disk + c.Limits.RecordSize()
}

// KeepFree is the free space that retention aims for. Unless it is set, a job that has a cache still fits after one more record.
func (c *Config) KeepFree() units.Size {
	return cmp.Or(c.Audit.Retention.KeepFree, c.RoomForAJob()+c.Limits.Cache+c.Limits.RecordSize())
}

func (a *Audit) read(v value, file func(string) (string, error)) {
	v.Fields(fields{
		"findings": section(fields{
			"upload":   size(&a.Findings.Upload, units.KiB),
			"full_cpu": func(v value) { a.Findings.FullCPU = v.Duration() },
		}),
		"key_secret_file": parsed(&a.KeySecretFile, file),
		"retention":       a.Retention.read,
		"siem":            func(v value) { a.SIEM.read(v, file) },
	}, nil)
}

// minKeySecret keeps a secret from being guessed by whoever has a dump of the database.
const minKeySecret = 32

// KeySecrets reads the secrets of a fleet's signing key, one a line. The first is the one to encrypt with.
func (a Audit) KeySecrets() ([]string, error) {
	const how = "make one with `openssl rand -hex 32`, and give every control node the same"
	if a.KeySecretFile == "" {
		return nil, errors.New("the configuration has no audit.key_secret_file, which a fleet needs; set it to a file that holds a secret: " + how)
	}
	content, err := readSecret(a.KeySecretFile)
	if err != nil {
		return nil, fmt.Errorf("audit.key_secret_file: %w", err)
	}
	secrets := strings.Fields(content)
	if len(secrets) == 0 || slices.ContainsFunc(secrets, func(s string) bool { return len(s) < minKeySecret }) {
		return nil, fmt.Errorf("audit.key_secret_file: each line of %s must be a secret of %d characters or more, with no space; %s", a.KeySecretFile, minKeySecret, how)
	}
	return secrets, nil
}

func (r *Retention) read(v value) {
	written := map[*Age]value{}
	part := func(age *Age) func(value) {
		return func(v value) {
			var ok bool
			if *age, ok = yamlfile.Parse(v, parseAge); ok {
				written[age] = v
			}
		}
	}
	v.Fields(fields{
		"events":    parsed(&r.Events, parseAge),
		"logs":      part(&r.Logs),
		"artifacts": part(&r.Artifacts),
		"spare":     parsed(&r.Spare, parseAge),
		"keep_free": size(&r.KeepFree, units.MiB),
		"budget":    size(&r.Budget, units.MiB),
	}, nil)
	for _, age := range []*Age{&r.Logs, &r.Artifacts} {
		if at, ok := written[age]; !ok {
			*age = r.Events
		} else if age.exceeds(r.Events) {
			at.Fail(fmt.Sprintf("the whole record goes with its events, after %s; lower this, or raise audit.retention.events", r.Events))
		}
	}
}

var (
	// There is no "m": whoever writes 6m for months would lose everything within the hour.
	agePattern = lazy.MustCompile(`^(\d{1,6}(?:\.\d{1,2})?)[\s\p{Zs}]*(h|hours?|d|days?|w|weeks?|y|years?)$`)
	ageUnits   = map[byte]Age{'h': Day / 24, 'd': Day, 'w': 7 * Day, 'y': 365 * Day}
)

func parseAge(s string) (Age, error) {
	typed := strings.ToLower(strings.TrimSpace(s))
	if typed == "forever" {
		return Forever, nil
	}
	m := agePattern().FindStringSubmatch(typed)
	if m == nil {
		return 0, fmt.Errorf("%q is not an age; write it like 36h, 400d, 12w or 2y, or write forever", s)
	}
	n, _ := strconv.ParseFloat(m[1], 64)
	if n *= float64(ageUnits[m[2][0]]); n < float64(time.Hour) || n > float64(100*ageUnits['y']) {
		return 0, fmt.Errorf("%q is not between 1h and 100y; for no limit, write forever", s)
	}
	return Age(n), nil
}
