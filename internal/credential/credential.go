// Package credential holds the secrets that the host adds to a job's requests. None of them enters a VM.
package credential

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

// Basic is the one scheme that encodes its secret, together with a user.
const Basic = "Basic"

const maxSecret = 8 << 10

// Binding says where a secret goes.
type Binding struct {
	Name  string
	Route policy.RequestRule
	// Header gets Scheme, if there is one, and the secret.
	Header, Scheme, User string
	// TokenFor, if set, is a container registry. The secret then goes only with the host's own request for that one's pull tokens.
	TokenFor policy.Rule
	// Variable, if set, holds the placeholder in the guest.
	Variable string
}

// Placeholder is what a guest has in place of the secret, for the programs that will not start without one.
func (b Binding) Placeholder() string { return "firebreak-placeholder-" + b.Name }

// Credential is a Binding with its secret. Printing or encoding it does not show that.
type Credential struct {
	Binding
	hidden *hidden
}

type hidden struct{ secret, token string }

// Bind checks a secret, and joins it to b.
func (b Binding) Bind(secret string) (Credential, error) {
	switch {
	case len(secret) < mask.MinLength:
		return Credential{}, fmt.Errorf("the secret is shorter than %d characters, too short to mask; use a longer one", mask.MinLength)
	case len(secret) > maxSecret || strings.ContainsFunc(secret, unicode.IsControl):
		return Credential{}, errors.New("the secret does not fit in a header; the file must hold one line of at most 8KiB, and nothing else")
	}
	h := &hidden{secret, secret}
	if b.Scheme == Basic {
		h.token = base64.StdEncoding.EncodeToString([]byte(b.User + ":" + secret))
	}
	return Credential{b, h}, nil
}

// Reveal returns the secret, for the worker that is to add it.
func (c Credential) Reveal() string { return c.hidden.secret }

// Put sets the credential's header, in place of whatever the job put there.
func (c Credential) Put(h http.Header) {
	h.Set(c.Header, strings.TrimPrefix(c.Scheme+" "+c.hidden.token, " "))
}

// Set is the credentials of one job.
type Set []Credential

// On reports whether some credential is bound to host on port.
func (s Set) On(host policy.Host, port uint16) bool {
	return slices.ContainsFunc(s, func(c Credential) bool { return c.Route.Host.Allows(host, port) })
}

// For returns the first credential that belongs on a request.
func (s Set) For(out preset.Outgoing) (Credential, bool) {
	if !out.TLS || out.Anonymous {
		return Credential{}, false
	}
	for _, c := range s {
		if c.Route.Host.Allows(out.Host, out.Port) && c.Route.Judge(out.Method, out.Path) == event.ReasonRule && c.serves(out) {
			return c, true
		}
	}
	return Credential{}, false
}

// serves keeps the token that a secret yields from a registry that it is not meant for, and from the job itself.
func (b Binding) serves(out preset.Outgoing) bool {
	if b.TokenFor != (policy.Rule{}) {
		return b.TokenFor.Allows(out.TokenFor.Host, out.TokenFor.Port)
	}
	return out.TokenFor == (preset.Origin{}) || out.TokenFor == out.Origin
}

// Names returns the credentials' names.
func (s Set) Names() (names []string) {
	for _, c := range s {
		names = append(names, c.Name)
	}
	return names
}

// Env returns the placeholders, as NAME=value.
func (s Set) Env() (env []string) {
	for _, c := range s {
		if c.Variable != "" {
			env = append(env, c.Variable+"="+c.Placeholder())
		}
	}
	return env
}

// Masker returns one for the set's secrets, and for any others.
func (s Set) Masker(secrets ...string) mask.Masker {
	for _, c := range s {
		secrets = append(secrets, c.hidden.secret, c.hidden.token)
	}
	return mask.New(secrets...)
}
