package config

import (
	"fmt"
	"strings"

	"github.com/sirupsen/logrus"
)

// Metrics says where control serves its metrics. Without an address it serves none.
type Metrics struct{ Listen string }

func (m *Metrics) read(v value) { v.Fields(fields{"listen": parsed(&m.Listen, parseListen)}, nil) }

// LogFormat is how the daemon writes its log.
type LogFormat string

// The formats.
const (
	LogText LogFormat = "text"
	LogJSON LogFormat = "json"
)

// Log is the daemon's own log, and not a job's.
type Log struct {
	Format LogFormat
	Level  logrus.Level
}

func defaultLog() Log { return Log{LogText, logrus.InfoLevel} }

func (l *Log) read(v value) {
	v.Fields(fields{"format": parsed(&l.Format, parseLogFormat), "level": parsed(&l.Level, parseLogLevel)}, nil)
}

func parseLogFormat(s string) (LogFormat, error) {
	if f := LogFormat(strings.ToLower(s)); f == LogText || f == LogJSON {
		return f, nil
	}
	return "", fmt.Errorf("there is no log format %q; write text or json", s)
}

func parseLogLevel(s string) (logrus.Level, error) {
	level, err := logrus.ParseLevel(s)
	if err != nil || level < logrus.ErrorLevel || level > logrus.DebugLevel {
		return 0, fmt.Errorf("there is no log level %q; write debug, info, warning or error", s)
	}
	return level, nil
}
