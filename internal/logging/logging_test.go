package logging

import (
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"unicode"

	"github.com/sirupsen/logrus"
	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAnEntryIsOneInertObject(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		said := rapid.StringOf(rapid.OneOf(rapid.Rune(), rapid.RuneFrom([]rune("\n\r\"\x1b\u009b\u202e")))).Draw(t, "text")
		var out strings.Builder
		log := New(config.Log{Format: config.LogJSON, Level: logrus.InfoLevel}, &out).WithField("job", "j1")
		log.WithError(errors.New(said)).Warn(said)
		Slog(log, slog.LevelError).With("queue", make(chan int)).Error(said, "error", errors.New(said))
		lines := strings.Split(strings.TrimSuffix(out.String(), "\n"), "\n")
		for _, line := range lines {
			var e struct{ Msg, Error, Job, Level string }
			inert := !strings.ContainsFunc(line, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) })
			if json.Unmarshal([]byte(line), &e) != nil || e.Msg != said || e.Error != said || e.Job != "j1" || e.Level != "warning" || !inert || len(lines) != 2 {
				t.Fatalf("%q", out.String())
			}
		}
	})
}

func TestTextAndLevels(t *testing.T) {
	var out strings.Builder
	log := New(config.Log{Format: config.LogText, Level: logrus.WarnLevel}, &out)
	log.Info("chatter")
	Slog(log, slog.LevelError).Warn("chatter")
	Slog(log, slog.LevelError).WithGroup("task").Error("two\nlines", "id", 7)
	must.Contain(t, out.String(), `level=warning msg="two\nlines" task.id=7`)
	must.Lack(t, out.String(), "chatter")
}
