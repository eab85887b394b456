package preset

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/go-json-experiment/json"
	"golang.org/x/net/http/httpguts"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/lazy"
)

const (
	lfsType         = "application/vnd.git-lfs+json"
	maxBatchRequest = 256 << 10
	maxBatchReply   = 4 << 20
	maxLinkHeaders  = 16
)

var (
	lfsObjectID = lazy.MustCompile(`^[0-9a-f]{64}$`)
	lfsRefName  = lazy.MustCompile(`^` + refName + `$`)
	// framing is the host's to write, whatever a server says to send.
	framing = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Expect", "Keep-Alive"}
)

type lfsPointer struct {
	OID  string `json:"oid"`
	Size uint64 `json:"size"`
}

// batchRequest has no "transfers", which leaves the server only the basic one.
type batchRequest struct {
	Operation string       `json:"operation"`
	Objects   []lfsPointer `json:"objects"`
	Ref       struct {
		Name string `json:"name"`
	} `json:"ref,omitzero"`
}

type batchReply struct {
	Transfer string      `json:"transfer,omitzero"`
	Objects  []lfsObject `json:"objects"`
}

type lfsObject struct {
	OID           string `json:"oid"`
	Size          int64  `json:"size"`
	Authenticated bool   `json:"authenticated,omitzero"`
	Actions       struct {
		Download *lfsAction `json:"download,omitzero"`
	} `json:"actions,omitzero"`
	Error *struct {
		Code    int    `json:"code"`
		Message string `json:"message"`
	} `json:"error,omitzero"`
}

type lfsAction struct {
	Href      string            `json:"href"`
	Header    map[string]string `json:"header,omitzero"`
	ExpiresIn int64             `json:"expires_in,omitzero"`
	ExpiresAt string            `json:"expires_at,omitzero"`
}

// lfsBatch asks where objects are. Both the question and the answer are written anew, from the fields that a download needs.
func lfsBatch(ctx context.Context, c *call, out Outgoing, send Sender) (*http.Response, error) {
	if err := c.set.bodies.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.set.bodies.Release(1)
	body, err := checkedBatch(c.guest)
	if err != nil {
		return nil, err
	}
	out.Plain, out.Header = true, outgoingHeader(Git, http.Header{"Accept": {lfsType}}, true)
	out.setBody(lfsType, body)
	reply, err := send(ctx, out)
	if err != nil || reply.StatusCode/100 != 2 {
		return reply, err
	}
	var batch batchReply
	if body, err = readAll(reply.Body, maxBatchReply); err != nil || json.Unmarshal(body, &batch) != nil {
		reply.Body.Close()
		// The guest reads this, and a decoder's error may quote a header.
		return nil, errors.New("the LFS server's answer is not a list of objects, or is over 4 MiB")
	}
	for i, object := range batch.Objects {
		if download := object.Actions.Download; download != nil {
			c.lfsLink(download)
			download.Header, batch.Objects[i].Authenticated = nil, true
		}
	}
	if body, err = json.Marshal(batch); err != nil {
		reply.Body.Close()
		return nil, err
	}
	replaceBody(reply, body)
	return reply, nil
}

func checkedBatch(r Request) ([]byte, error) {
	body, err := requestBody(r, maxBatchRequest)
	if err != nil {
		return nil, err
	}
	var batch batchRequest
	if err := json.Unmarshal(body, &batch); err == nil && batch.Operation != "download" {
		return nil, Refusal{event.ReasonReadOnly}
	} else if err != nil || slices.ContainsFunc(batch.Objects, func(p lfsPointer) bool { return !lfsObjectID().MatchString(p.OID) }) {
		return nil, Refusal{event.ReasonNotDownload}
	}
	if !lfsRefName().MatchString(batch.Ref.Name) {
		batch.Ref.Name = ""
	}
	return json.Marshal(batch)
}

func (c *call) lfsLink(download *lfsAction) {
	to, ok := resolve(c.to.url(), download.Href)
	if !ok || len(download.Header) > maxLinkHeaders {
		return
	}
	header := http.Header{}
	for name, value := range download.Header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || len(name)+len(value) > maxBearer {
			return
		} else if !slices.Contains(framing, http.CanonicalHeaderKey(name)) {
			header.Set(name, value)
		}
	}
	// The operator's credential would take the place of the one that the server gave.
	c.file(to, link{anonymous: header.Get("Authorization") != "", more: &more{header: header}})
}
