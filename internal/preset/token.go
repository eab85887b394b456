package preset

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

const (
	maxTokens     = 128
	maxBearer     = 16 << 10
	maxSmallReply = 256 << 10
)

var (
	bearerChallenge = lazy.MustCompile(`(?i)(?:^|,)\s*Bearer\s+(.*)`)
	challengePart   = lazy.MustCompile(`(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))`)
	bearerToken     = lazy.MustCompile(`^[!-~]+$`)
)

// tokens holds a registry's pull tokens, by repository. One that has expired is met with a challenge, and replaced then.
type tokens struct {
	mu   sync.Mutex
	held map[string]string
}

func (t *tokens) get(repository string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.held[repository]
}

func (t *tokens) put(repository, token string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.held == nil || len(t.held) >= maxTokens {
		t.held = map[string]string{}
	}
	t.held[repository] = token
}

// withToken marks the request anonymous too, or a credential on the same route would take the token's place.
func withToken(out Outgoing, token string) Outgoing {
	out.Header = out.Header.Clone()
	if token != "" {
		out.Header.Set("Authorization", "Bearer "+token)
		out.Anonymous = true
	}
	return out
}

// tokenURL returns where a reply's challenge says to get a token. The scope is ours, whatever the challenge asks for.
func tokenURL(registry target, reply *http.Response, repository string) (target, bool) {
	m := bearerChallenge().FindStringSubmatch(strings.Join(reply.Header.Values("Www-Authenticate"), ", "))
	if reply.StatusCode != http.StatusUnauthorized || m == nil {
		return target{}, false
	}
	parts := map[string]string{}
	for _, part := range challengePart().FindAllStringSubmatch(m[1], 16) {
		name := strings.ToLower(part[1])
		parts[name] = cmp.Or(parts[name], part[2], part[3])
	}
	realm, ok := resolve(registry.url(), parts["realm"])
	query, _ := url.ParseQuery(realm.query)
	query.Set("scope", "repository:"+repository+":pull")
	if service := parts["service"]; service != "" {
		query.Set("service", service)
	}
	realm.query = query.Encode()
	return realm, ok && (realm.TLS || !registry.TLS) && len(realm.query) <= maxURL
}

// fetchToken returns "" if the server refuses.
func fetchToken(ctx context.Context, out Outgoing, send Sender) (string, error) {
	out.Link = true
	reply, err := send(ctx, out)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK:
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound:
		return "", nil
	default:
		return "", fmt.Errorf("the registry's token server %s answered with status %d", out.Host, reply.StatusCode)
	}
	var answer struct {
		Token       string `json:"token"`
		AccessToken string `json:"access_token"`
	}
	data, err := readAll(reply.Body, maxSmallReply)
	if err == nil {
		err = json.Unmarshal(data, &answer)
	}
	token := cmp.Or(answer.Token, answer.AccessToken)
	if err != nil || len(token) > maxBearer || !bearerToken().MatchString(token) {
		// The guest reads this, and a decoder's error may quote the token.
		return "", fmt.Errorf("the registry's token server %s sent no token that can be used", out.Host)
	}
	return token, nil
}
