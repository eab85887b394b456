package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/github"
)

// redeliverable is how far back GitHub sends a delivery again.
const redeliverable = 3 * 24 * time.Hour

// pingCheck confirms that a delivery gets from GitHub to this host, now, and is correctly signed.
type pingCheck struct {
	*console
	app    *github.App
	config *config.Config
	// inbox is nil if it is the daemon that listens.
	inbox *inbox
	// again is the attempt that GitHub has been asked to repeat, and before is every attempt until then.
	again  github.Delivery
	before []github.Delivery
}

func (p *pingCheck) run(ctx context.Context, limit time.Duration) error {
	deadline := time.Now().Add(limit)
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		arrived, err := false, error(nil)
		switch {
		case p.inbox.got(p.again.GUID):
		case p.again.ID == 0:
			err = p.askAgain(ctx)
		default:
			arrived, err = p.readRecord(ctx)
		}
		switch {
		case arrived || p.inbox.got(p.again.GUID):
			p.say("GitHub's %s arrived, correctly signed.", cmp.Or(p.again.Event, "ping"))
			return nil
		case err != nil:
			return err
		case time.Now().Before(deadline):
		case p.again.ID == 0:
			return errors.New("no ping came, and GitHub lists no delivery in the last three days; check that the webhook is active in the App's settings, and cause one by installing the App or pushing a commit")
		default:
			return fmt.Errorf("GitHub has not sent it again within %s; it can be minutes late, so try later or raise --ping-wait", limit)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// askAgain has the ping sent again, or the newest delivery once the ping is too old. It does nothing while there is neither.
func (p *pingCheck) askAgain(ctx context.Context) (err error) {
	// A busy App has many pages in three days.
	for _, span := range []time.Duration{time.Hour, redeliverable} {
		if p.before, err = p.app.Deliveries(ctx, time.Now().Add(-span)); err != nil {
			return fmt.Errorf("list the App's deliveries: %w", err)
		} else if len(p.before) > 0 {
			break
		}
	}
	if len(p.before) == 0 || p.inbox.got("") {
		return nil
	}
	p.again = p.before[max(slices.IndexFunc(p.before, func(d github.Delivery) bool { return d.Event == "ping" }), 0)]
	if p.again.StatusCode/100 != 2 {
		p.say("GitHub's last %s failed: %s.", p.again.Event, p.diagnose(p.again))
	}
	p.say("Asking GitHub to send its last %s again...", p.again.Event)
	if err := p.app.Redeliver(ctx, p.again.ID); err != nil {
		return fmt.Errorf("ask for a redelivery: %w", err)
	}
	return nil
}

// readRecord looks for the attempt that was asked for. An earlier success says nothing about today.
func (p *pingCheck) readRecord(ctx context.Context) (arrived bool, err error) {
	attempts, err := p.app.Deliveries(ctx, p.before[0].DeliveredAt)
	if err != nil {
		return false, fmt.Errorf("list the App's deliveries: %w", err)
	}
	for _, d := range attempts {
		if d.GUID != p.again.GUID || slices.ContainsFunc(p.before, func(old github.Delivery) bool { return old.ID == d.ID }) {
			continue
		}
		// The daemon gives this answer only to a correct signature.
		if p.inbox == nil && d.StatusCode == http.StatusAccepted {
			return true, nil
		}
		return false, fmt.Errorf("GitHub's %s did not arrive: %s", d.Event, p.diagnose(d))
	}
	return false, nil
}

// diagnose gives GitHub's own words for an attempt, and the likely fix.
func (p *pingCheck) diagnose(d github.Delivery) string {
	c, status := p.config, strings.ToLower(d.Status)
	hook := cmp.Or(c.PublicURL, "this host's public address") + "/webhook"
	var fix string
	switch code := d.StatusCode; {
	case strings.Contains(status, "certificate") || strings.Contains(status, "tls") || strings.Contains(status, "ssl"):
		fix = "the certificate must be from a public authority, for this name, and served with its whole chain"
	case code == 0 || strings.Contains(status, "connect") || strings.Contains(status, "timed out"):
		fix = fmt.Sprintf("check that DNS and the firewall let %s through to %s", hook, c.Listen)
	case code == http.StatusUnauthorized:
		fix = fmt.Sprintf("the App's webhook secret must be the one in %s, and a proxy must ask for no password", c.GitHub.WebhookSecretFile)
	case code/100 == 3:
		fix = "GitHub follows no redirect, so give the App the final address as its webhook URL"
	case code/100 == 5:
		fix = fmt.Sprintf("Firebreak was not ready, or a proxy in front cannot reach %s", c.Listen)
	default:
		fix = fmt.Sprintf("something else answered, so check that the App's webhook URL is %s, and that it leads to %s", hook, c.Listen)
	}
	return fmt.Sprintf("its status is %q (%d); %s", d.Status, d.StatusCode, fix)
}
