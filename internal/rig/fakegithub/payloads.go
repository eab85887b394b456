package fakegithub

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

// links pads an object with addresses, as GitHub does. They bring a "pull_request" event to its usual 25 KB.
func links(of string, count int) string {
	var b strings.Builder
	for i := range count {
		fmt.Fprintf(&b, `,"link%02d_url":%s`, i, encode(fmt.Sprintf("https://api.example.test/%s/resource-%x{/id}", of, i*2654435761)))
	}
	return b.String()
}

func renderUser(u User) json.RawMessage {
	return fmt.Appendf(nil, `{"id":%d,"login":%s%s}`, u.ID, encode(u.Login), links("users/"+u.Login, 13))
}

func renderRepository(id int64, fullName string, visibility Visibility) json.RawMessage {
	return fmt.Appendf(nil, `{"id":%d,"full_name":%s,"private":%t,"visibility":%q,"default_branch":%q,"owner":%s,"custom_properties":{"teams":["a","b"]}%s}`,
		id, encode(fullName), visibility != Public, visibility, DefaultBranch, renderUser(User{2, "owner"}), links("repos/"+fullName, 76))
}

func (r *Repository) render() json.RawMessage {
	return renderRepository(r.ID, r.FullName, r.Visibility())
}

// event wraps the fields of one event.
func (r *Repository) event(sender User, format string, args ...any) []byte {
	return fmt.Appendf(nil, `{%s,"installation":{"id":%d},"repository":%s,"sender":%s}`, fmt.Sprintf(format, args...), r.Installation, r.render(), renderUser(sender))
}

// now sets apart the payloads of two things that happen twice, as GitHub's times and counters do.
func (r *Repository) now() json.RawMessage {
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	return encode(r.server.tick())
}

// Payload returns the "pull_request" event.
func (r *Repository) Payload(pr PullRequest) []byte {
	changes := `{"title":{"from":"old"}}`
	if pr.OldBase != "" {
		changes = fmt.Sprintf(`{"base":{"ref":{"from":%s}}}`, encode(pr.OldBase))
	}
	return r.event(cmp.Or(pr.Sender, pr.Author, Stranger), `"action":%s,"number":%d,"changes":%s,"pull_request":%s`,
		encode(cmp.Or(pr.Action, "opened")), pr.Number, changes, r.renderPull(pr))
}

// PushPayload returns the "push" event for a ref as it is now, which may be deleted. A new ref has no before.
func (r *Repository) PushPayload(ref, before string, sender User) []byte {
	none, head := strings.Repeat("0", 40), "null"
	after, _ := r.git("", "rev-parse", "--verify", ref)
	if commit, err := r.git("", "rev-parse", "--verify", ref+"^{commit}"); err == nil {
		head = fmt.Sprintf(`{"id":%q,"timestamp":%s,"author":{"name":%q,"username":%[3]q}}`, commit, r.now(), Maintainer.Login)
	}
	return r.event(sender, `"ref":%s,"before":%q,"after":%q,"deleted":%t,"head_commit":%s`, encode(ref), cmp.Or(before, none), cmp.Or(after, none), after == "", head)
}

// MergeGroupPayload returns a "merge_group" event: checks_requested or destroyed.
func (r *Repository) MergeGroupPayload(action, ref, head, base string) []byte {
	return r.event(Maintainer, `"action":%q,"merge_group":{"head_sha":%q,"head_ref":%q,"base_sha":%q,"base_ref":"refs/heads/%s"}`, action, head, ref, base, DefaultBranch)
}

// CheckPayload returns a "check_run" event. As for a fork, it lists no pull request. The action "requested_action" presses the Check's first button.
func (r *Repository) CheckPayload(action string, c Check, sender User) []byte {
	var button Button
	if len(c.Buttons) > 0 {
		button = c.Buttons[0]
	}
	return r.event(sender, `"action":%q,"requested_action":%s,"check_run":{"id":%d,"name":%s,"head_sha":%q,"external_id":%s,"app":{"id":%d},"pull_requests":[]}`,
		action, encode(button), c.ID, encode(c.Name), c.HeadSHA, encode(c.ExternalID), AppID)
}

// SuitePayload returns a "check_suite" event.
func (r *Repository) SuitePayload(action, sha string, sender User) []byte {
	return r.event(sender, `"action":%q,"check_suite":{"head_sha":%q,"head_branch":null,"updated_at":%s,"app":{"id":%d},"pull_requests":[]}`, action, sha, r.now(), AppID)
}

// InstallationPayload returns an "installation" or "installation_repositories" event for the repository's installation.
func (r *Repository) InstallationPayload(action string) []byte {
	return fmt.Appendf(nil, `{"action":%q,"installation":{"id":%d,"updated_at":%s},"sender":%s}`, action, r.Installation, r.now(), renderUser(Maintainer))
}
