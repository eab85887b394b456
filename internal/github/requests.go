package github

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
)

// maxListPages is enough for the most runners that GitHub allows a group.
const maxListPages = 100

// caller makes requests with the token for one purpose.
type caller struct {
	app     *App
	of      Repository
	purpose purpose
}

// do sends body, if there is one, and decodes the answer into reply, if there is one.
func (c caller) do(ctx context.Context, method, path string, header http.Header, body, reply any) (http.Header, error) {
	token, err := c.app.token(ctx, c.of, c.purpose)
	if err != nil {
		return nil, err
	}
	client := c.app.client(token, c.of.Installation)
	request, err := client.NewRequest(method, path, body)
	if err != nil {
		return nil, err
	}
	for name := range header {
		request.Header.Set(name, header.Get(name))
	}
	response, err := client.Do(ctx, request, reply)
	if err != nil {
		return nil, c.explain(err)
	}
	return response.Header, nil
}

func (c caller) explain(err error) error {
	switch status(err) {
	case http.StatusUnauthorized:
		c.app.Forget(c.of)
	case http.StatusForbidden:
		c.app.Forget(c.of)
		if c.purpose != listRepositories {
			return fmt.Errorf("%w (unless a policy at GitHub forbids this, the App needs %s)", err, c.purpose.needs())
		}
	case http.StatusNotFound, http.StatusGone:
		return fmt.Errorf("%w: %w", ErrNotFound, err)
	case http.StatusConflict, http.StatusUnprocessableEntity:
		return fmt.Errorf("%w: %w", ErrRejected, err)
	}
	return err
}

// read asks only for a change if it has asked before. "Not modified" costs no rate limit.
func read[Reply any](ctx context.Context, c caller, path string) (reply Reply, err error) {
	key, condition := replyKey{tokenKey{c.of.Installation, c.of.ID, c.purpose}, path}, http.Header{}
	last, known := c.app.replies.get(key)
	if known {
		condition.Set("If-None-Match", last.etag)
	}
	header, err := c.do(repeatable(ctx), http.MethodGet, path, condition, nil, &reply)
	if known && status(err) == http.StatusNotModified {
		err = json.Unmarshal(last.body, &reply)
		return reply, err
	}
	if etag := header.Get("ETag"); etag != "" {
		// Encoded anew, it has only the few fields that are read.
		if body, err := json.Marshal(reply); err == nil {
			c.app.replies.put(key, remembered{etag, body})
		}
	}
	return reply, err
}

// listing is a page of any of GitHub's lists, which differ in what they call their items.
type listing[Item any] struct {
	Total        int    `json:"total_count"`
	Groups       []Item `json:"runner_groups,omitzero"`
	Runners      []Item `json:"runners,omitzero"`
	Repositories []Item `json:"repositories,omitzero"`
	Runs         []Item `json:"workflow_runs,omitzero"`
	Jobs         []Item `json:"jobs,omitzero"`
}

// readAll returns a whole list, and how long GitHub says it is. An item that moves to the next page meanwhile comes once.
func readAll[Item interface{ id() int64 }](ctx context.Context, c caller, path string, query url.Values) (all []Item, total int, err error) {
	seen := map[int64]bool{}
	for number := 1; number <= maxListPages; number++ {
		address := paged(path, number)
		if len(query) > 0 {
			address += "&" + query.Encode()
		}
		page, err := read[listing[Item]](ctx, c, address)
		if err != nil {
			return nil, 0, err
		}
		lists := [][]Item{page.Groups, page.Runners, page.Repositories, page.Runs, page.Jobs}
		i := slices.IndexFunc(lists, func(items []Item) bool { return items != nil })
		if i < 0 {
			return nil, 0, fmt.Errorf("GitHub's answer for %s holds no list; check github.api_url", path)
		}
		for _, item := range lists[i] {
			if !seen[item.id()] {
				seen[item.id()], all = true, append(all, item)
			}
		}
		if len(lists[i]) < PageSize || number*PageSize >= page.Total {
			return all, page.Total, nil
		}
	}
	return nil, 0, fmt.Errorf("GitHub lists over %d items at %s, which is more than Firebreak reads", maxListPages*PageSize, path)
}

const (
	maxRemembered = 16 << 20
	// entryOverhead is about what the map spends on an entry.
	entryOverhead = 128
)

type replyKey struct {
	token tokenKey
	path  string
}

type remembered struct {
	etag string
	body []byte
}

// replies remembers answers by their ETags, within maxRemembered bytes. It drops them at random:
// a poll goes round in a circle, so the one used longest ago is the one needed next.
type replies struct {
	mu      sync.Mutex
	entries map[replyKey]remembered
	size    int
}

func (r *replies) get(key replyKey) (remembered, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry, ok := r.entries[key]
	return entry, ok
}

func (r *replies) put(key replyKey, entry remembered) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.entries == nil {
		r.entries = map[replyKey]remembered{}
	}
	r.drop(key)
	r.entries[key] = entry
	r.size += entry.size(key)
	for other := range r.entries {
		if r.size <= maxRemembered {
			break
		}
		r.drop(other)
	}
}

func (r *replies) drop(key replyKey) {
	if entry, ok := r.entries[key]; ok {
		r.size -= entry.size(key)
		delete(r.entries, key)
	}
}

func (r remembered) size(key replyKey) int {
	return entryOverhead + len(key.path) + len(r.etag) + len(r.body)
}
