// Package logging makes the daemon's log, in which one entry is one line whatever a stranger has put in it.
package logging

import (
	"io"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// New returns a log that writes to w.
func New(c config.Log, w io.Writer) *logrus.Entry {
	logger := logrus.New()
	logger.SetOutput(w)
	logger.SetLevel(c.Level)
	if c.Format == config.LogJSON {
		logger.SetFormatter(&inertJSON{logrus.JSONFormatter{TimestampFormat: time.RFC3339Nano, DisableHTMLEscape: true}})
	} else {
		// Without colours every value is quoted, so a stranger's text cannot forge a line or reach the terminal.
		logger.SetFormatter(&logrus.TextFormatter{DisableColors: true, FullTimestamp: true})
	}
	return logrus.NewEntry(logger)
}

type inertJSON struct{ logrus.JSONFormatter }

func (f *inertJSON) Format(e *logrus.Entry) ([]byte, error) {
	line, err := f.JSONFormatter.Format(e)
	return text.JSON(line), err
}
