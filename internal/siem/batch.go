package siem

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/store"
	"github.com/firebreak-ci/firebreak/internal/uplink"
)

type transport interface {
	// send returns nil only on evidence that the destination has every message.
	send(context.Context, []message) error
	close()
}

// framing is the most that either transport adds to a line.
const framing = 160

// put adds lines to the batch, which it sends whenever that is full.
func (s *sender) put(ctx context.Context, lines ...line) error {
	for _, l := range lines {
		messages, err := l.messages(int(s.MaxLine) - framing)
		if err != nil {
			return err
		}
		for _, m := range messages {
			if s.size+len(m.json)+framing > s.room {
				if err := s.flush(ctx); err != nil {
					return err
				}
			}
			m.done = s.queued
			s.batch, s.size = append(s.batch, m), s.size+len(m.json)+framing
		}
	}
	return nil
}

// reach says that all before a place has been put.
func (s *sender) reach(place store.SIEMPlace) {
	if s.queued = place; len(s.batch) > 0 {
		s.batch[len(s.batch)-1].done = place
	}
}

func (s *sender) flush(ctx context.Context) error {
	batch := s.batch
	s.batch, s.size = nil, 0
	switch {
	case len(batch) > 0:
		return s.deliver(ctx, batch)
	case s.cursor.SIEMPlace != s.queued: // past entries that the destination does not want
		s.cursor.SIEMPlace = s.queued
		return s.DB.AdvanceSIEM(ctx, s.cursor, false, nil)
	}
	return nil
}

// deliver tries until the messages have arrived. A batch that is refused for its content is halved, down to the line at fault.
func (s *sender) deliver(ctx context.Context, batch []message) error {
	for {
		err := s.send(ctx, batch...)
		refusal, refused := refusalIn(err)
		if refused && len(batch) > 1 {
			if refusal.tooLarge() {
				s.room = min(s.room, sizeOf(batch)/2)
			}
			if err := s.deliver(ctx, batch[:len(batch)/2]); err != nil {
				return err
			}
			batch = batch[len(batch)/2:]
			continue
		} else if refused && batch[0].gap == nil {
			batch[0], err = s.replace(ctx, batch[0], refusal)
		}
		if err == nil {
			return s.arrived(ctx, batch)
		} else if err := s.backOff(ctx, err); err != nil {
			return err
		}
	}
}

// replace returns what has arrived for a line that was refused. The line is given up only if the destination takes a notice
// and then refuses the line again. If it refuses the notice too, the fault is its own, and nothing is skipped.
func (s *sender) replace(ctx context.Context, m message, refusal statusError) (message, error) {
	notice, err := m.head.notice(fmt.Sprintf("the destination answered %s to this line of %d bytes", refusal.status(), len(m.json))).message()
	if err == nil {
		err = s.send(ctx, notice)
	}
	if err != nil {
		return m, err
	}
	err = s.send(ctx, m)
	if _, again := refusalIn(err); !again {
		return m, err
	}
	notice.done = m.done
	return notice, nil
}

func refusalIn(err error) (status statusError, refused bool) {
	refused = errors.As(err, &status) && status.mayBeTheContent()
	return status, refused
}

func sizeOf(batch []message) (size int) {
	for _, m := range batch {
		size += len(m.json) + framing
	}
	return size
}

func (s *sender) send(ctx context.Context, batch ...message) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return s.transport.send(ctx, batch)
}

func (s *sender) arrived(ctx context.Context, batch []message) error {
	var gaps []store.SIEMGap
	for _, m := range batch {
		if m.gap == nil {
			continue
		}
		if entry := m.head.Entry; entry == nil || *entry+1 != s.warnedOf {
			s.Log.WithField("line", m.gap.Of).Warn("a SIEM has had a notice in the place of a line: " + m.gap.Reason)
		}
		if entry := m.head.Entry; entry != nil {
			gaps, s.warnedOf = append(gaps, store.SIEMGap{Entry: *entry, Line: m.gap.Of, Reason: m.gap.Reason}), *entry+1
		}
	}
	if s.failures > 0 {
		s.Log.Info("delivery to a SIEM has resumed")
	}
	s.failures, s.cursor.LastError, s.cursor.SIEMPlace = 0, "", batch[len(batch)-1].done
	return s.DB.AdvanceSIEM(ctx, s.cursor, true, gaps)
}

// tlsConfig reads the files each time, so that new certificates take no restart.
func tlsConfig(d config.Destination, route uplink.Route) (*tls.Config, error) {
	own, err := d.Authorities()
	if err != nil {
		return nil, err
	}
	bundle := own.PEM()
	if route.Authorities != nil {
		shared, err := route.Authorities()
		if err != nil {
			return nil, err
		}
		bundle += shared
	}
	certificates, err := d.Certificates()
	return &tls.Config{RootCAs: uplink.Roots(bundle), Certificates: certificates, MinVersion: tls.VersionTLS12}, err
}
