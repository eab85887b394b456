package logging

import (
	"context"
	"log/slog"

	"github.com/sirupsen/logrus"
)

// Slog returns a logger for a library, which passes what is at least as grave as least on to log, as warnings.
func Slog(log *logrus.Entry, least slog.Level) *slog.Logger {
	return slog.New(bridge{log: log, least: least})
}

type bridge struct {
	log    *logrus.Entry
	least  slog.Level
	prefix string
}

func (b bridge) Enabled(_ context.Context, level slog.Level) bool { return level >= b.least }

func (b bridge) Handle(_ context.Context, r slog.Record) error {
	r.Attrs(func(a slog.Attr) bool {
		b = b.with(a)
		return true
	})
	b.log.Warn(r.Message)
	return nil
}

// with makes text of each value, since not all that a library logs can be JSON.
func (b bridge) with(a slog.Attr) bridge {
	b.log = b.log.WithField(b.prefix+a.Key, a.Value.Resolve().String())
	return b
}

func (b bridge) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		b = b.with(a)
	}
	return b
}

func (b bridge) WithGroup(name string) slog.Handler {
	b.prefix += name + "."
	return b
}
