package github

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	gh "github.com/google/go-github/v60/github"
)

// Delivery is one attempt of GitHub's to deliver an event. Attempts at the same event share a GUID.
type Delivery struct {
	ID            int64
	GUID          string
	Event, Action string
	// Status is GitHub's own word for how it went. StatusCode is 0 if nothing answered.
	Status      string
	StatusCode  int
	DeliveredAt time.Time
}

// Deliveries lists the attempts since a time, newest first. With an error it returns those that it had by then.
func (a *App) Deliveries(ctx context.Context, since time.Time) ([]Delivery, error) {
	var all []Delivery
	// GitHub's filter for failures would leave out the attempts that nothing answered.
	for options := (&gh.ListCursorOptions{PerPage: 100}); ; {
		client, err := a.asApp()
		if err != nil {
			return all, err
		}
		page, resp, err := client.Apps.ListHookDeliveries(repeatable(ctx), options)
		if err != nil {
			return all, explainJWT(err)
		}
		for _, d := range page {
			if d.GetDeliveredAt().Before(since) {
				return all, nil
			}
			all = append(all, Delivery{d.GetID(), d.GetGUID(), d.GetEvent(), d.GetAction(), d.GetStatus(), d.GetStatusCode(), d.GetDeliveredAt().Time})
		}
		if options.Cursor = resp.Cursor; options.Cursor == "" {
			return all, nil
		}
	}
}

// Redeliver asks GitHub for another attempt.
func (a *App) Redeliver(ctx context.Context, id int64) error {
	client, err := a.asApp()
	if err != nil {
		return err
	}
	_, _, err = client.Apps.RedeliverHookDelivery(ctx, id)
	if accepted := new(gh.AcceptedError); errors.As(err, &accepted) {
		return nil
	}
	switch status(err) {
	case http.StatusBadRequest, http.StatusNotFound, http.StatusUnprocessableEntity: // it is too old
		return fmt.Errorf("%w: %w", ErrRejected, err)
	default:
		return explainJWT(err)
	}
}
