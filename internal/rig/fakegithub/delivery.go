package fakegithub

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
)

// PullRequest is a pull request from a fork.
type PullRequest struct {
	Number  int
	HeadSHA string
	// These default to "opened", "feature" and the default branch.
	Action, HeadBranch, BaseBranch string
	BaseSHA, Title                 string
}

// Push puts a commit with these files at the head of a pull request, where GitHub keeps a fork's: in the base repository.
func (r *Repository) Push(number int, base string, files Files) (PullRequest, error) {
	sha, err := r.Commit(fmt.Sprintf("refs/pull/%d/head", number), base, files)
	return PullRequest{Number: number, HeadSHA: sha, BaseSHA: base}, err
}

// Payload returns the "pull_request" event.
func (r *Repository) Payload(pr PullRequest) []byte {
	repository := fmt.Sprintf(`{"id":%d,"full_name":%s,"default_branch":%q,"custom_properties":{"teams":["a","b"]}}`, r.ID, encode(r.FullName), DefaultBranch)
	return fmt.Appendf(nil, `{"action":%s,"number":%d,"installation":{"id":%d},"repository":%s,"sender":{"id":99,"login":"contributor"},
		"pull_request":{"number":%[2]d,"title":%[5]s,"head":{"sha":%q,"ref":%s,"repo":{"id":42,"full_name":"contributor/fork","fork":true}},
		"base":{"sha":%q,"ref":%s,"repo":%[4]s}}}`,
		encode(cmp.Or(pr.Action, "opened")), pr.Number, InstallationID, repository, encode(pr.Title),
		pr.HeadSHA, encode(cmp.Or(pr.HeadBranch, "feature")), pr.BaseSHA, encode(cmp.Or(pr.BaseBranch, DefaultBranch)))
}

// Sign returns the X-Hub-Signature-256 of a body.
func Sign(body []byte) string {
	mac := hmac.New(sha256.New, []byte(WebhookSecret))
	mac.Write(body)
	return "sha256=" + hex.EncodeToString(mac.Sum(nil))
}

// Deliver sends a signed event under a fresh GUID. Any answer but a 2xx is an error.
func Deliver(ctx context.Context, url, event string, payload []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-GitHub-Event", event)
	request.Header.Set("X-GitHub-Delivery", rand.Text())
	request.Header.Set("X-Hub-Signature-256", Sign(payload))
	resp, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if answer, _ := io.ReadAll(resp.Body); resp.StatusCode/100 != 2 {
		return fmt.Errorf("the delivery was answered with %s: %s", resp.Status, answer)
	}
	return nil
}
