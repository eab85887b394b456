package link

import (
	"fmt"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

// Credentials are one job's, on their way to its worker. Encoding them shows their secrets, and printing them does not.
type Credentials []packed

type packed struct {
	Name     string             `json:"name"`
	Route    policy.RequestRule `json:"route"`
	Header   string             `json:"header"`
	Scheme   string             `json:"scheme,omitempty"`
	User     string             `json:"user,omitempty"`
	TokenFor policy.Rule        `json:"token_for,omitzero"`
	Variable string             `json:"variable,omitempty"`
	Secret   secret             `json:"secret"`
}

type secret string

func (secret) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte("[secret]")) }

// Pack is the one way in which a secret leaves control.
func Pack(set credential.Set) (all Credentials) {
	for _, c := range set {
		all = append(all, packed{c.Name, c.Route, c.Header, c.Scheme, c.User, c.TokenFor, c.Variable, secret(c.Reveal())})
	}
	return all
}

// Unpack undoes Pack.
func (all Credentials) Unpack() (set credential.Set, err error) {
	for _, p := range all {
		b := credential.Binding{Name: p.Name, Route: p.Route, Header: p.Header, Scheme: p.Scheme, User: p.User, TokenFor: p.TokenFor, Variable: p.Variable}
		c, err := b.Bind(string(p.Secret))
		if err != nil {
			return nil, fmt.Errorf("the credential %s: %w", p.Name, err)
		}
		set = append(set, c)
	}
	return set, nil
}
