package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/firebreak-ci/firebreak/internal/credential"
	"github.com/firebreak-ci/firebreak/internal/lazy"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// Trust is how far a job's code is trusted. Each level includes those below it.
type Trust int

// The levels.
const (
	// TrustAny is that of every job, a fork's too.
	TrustAny Trust = iota + 1
	// TrustWriter is that of code that someone with write access put into the repository itself.
	TrustWriter
	// TrustDefaultBranch is that of a push to the default branch.
	TrustDefaultBranch
)

var trustLevels = map[string]Trust{"any": TrustAny, "trusted": TrustWriter, "default-branch": TrustDefaultBranch}

// Credential binds a secret to a route, and to the jobs that may use it there.
type Credential struct {
	credential.Binding
	SecretFile   string
	Repositories Repositories
	Trust        Trust
}

// Credentials are the operator's, in the file's order.
type Credentials []Credential

// For returns the names of the credentials that a job gets. No job file has a say in it.
func (cs Credentials) For(repository string, trust Trust) (names []string) {
	for _, c := range cs {
		if c.Repositories.Match(repository) && trust >= c.Trust {
			names = append(names, c.Name)
		}
	}
	return names
}

// Load reads the named credentials' secrets. It is called for each job, so a new secret takes no restart.
func (cs Credentials) Load(names []string) (loaded credential.Set, err error) {
	for _, name := range names {
		i := slices.IndexFunc(cs, func(c Credential) bool { return c.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no credential %q; add it under credentials in the operator's configuration", name)
		}
		secret, err := readSecret(cs[i].SecretFile)
		var c credential.Credential
		if err == nil {
			c, err = cs[i].Bind(secret)
		}
		if err != nil {
			return nil, fmt.Errorf("credentials.%s.secret_file: %w", name, err)
		}
		loaded = append(loaded, c)
	}
	return loaded, nil
}

func (cs Credentials) named(name string) (string, error) {
	if !slices.ContainsFunc(cs, func(c Credential) bool { return c.Name == name }) {
		return "", fmt.Errorf("there is no credential %q; define it under the top-level key credentials", name)
	}
	return name, nil
}

// Check reads every secret.
func (cs Credentials) Check() error {
	var errs []error
	for _, c := range cs {
		_, err := cs.Load([]string{c.Name})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

var (
	credentialName = lazy.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)
	variableName   = lazy.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,255}$`)

	inlineSecret    = `is not taken here, as this file is not kept secret; put the secret in a file, and name that with "secret_file"`
	credentialHints = yamlfile.Hints{"secret": inlineSecret, "value": inlineSecret, "token": inlineSecret, "password": inlineSecret}
)

// read returns what is left to do once the pools are known.
func (cs *Credentials) read(v value, file func(string) (string, error)) (finish func([]Pool)) {
	var unscoped []yamlfile.Entry
	for _, entry := range v.Entries() {
		if !credentialName().MatchString(entry.Name) {
			entry.Key.Fail("a credential's name is up to 64 letters, digits, hyphens and underscores; rename it")
		}
		c, known := readCredential(entry, file)
		if *cs = append(*cs, c); known && len(c.Repositories) == 0 {
			unscoped = append(unscoped, entry)
		}
	}
	return func(pools []Pool) {
		for _, entry := range unscoped {
			if !slices.ContainsFunc(pools, func(p Pool) bool { return slices.Contains(p.Credentials, entry.Name) }) {
				entry.Key.Fail(fmt.Sprintf(`credential %q has no repositories; set it to those whose jobs may use it, such as ["acme/*"], or name it in a pool`, entry.Name))
			}
		}
	}
}

func readCredential(entry yamlfile.Entry, file func(string) (string, error)) (_ Credential, known bool) {
	c := Credential{Binding: credential.Binding{Name: entry.Name, Header: "Authorization"}, Trust: TrustWriter}
	hasScheme := false
	known = entry.Value.Fields(fields{
		"secret_file":  parsed(&c.SecretFile, file),
		"host":         parsed(&c.Route.Host, parseCredentialHost),
		"methods":      list(&c.Route.Methods, policy.ParseMethod),
		"paths":        list(&c.Route.Paths, policy.ParsePathPattern),
		"repositories": list(&c.Repositories, parseRepository),
		"token_for":    parsed(&c.TokenFor, parseCredentialHost),
		"header":       parsed(&c.Header, parseHeader),
		"user":         parsed(&c.User, parseUser),
		"env":          parsed(&c.Variable, parseVariable),
		"scheme": func(v value) {
			c.Scheme, _ = yamlfile.Parse(v, parseScheme)
			hasScheme = true
		},
		"trust": parsed(&c.Trust, func(s string) (Trust, error) {
			if level, ok := trustLevels[strings.ToLower(s)]; ok {
				return level, nil
			}
			return 0, fmt.Errorf("%q is no level of trust; write trusted, default-branch, or any to include forks", s)
		}),
	}, credentialHints)

	written := map[string]bool{}
	for _, e := range entry.Value.Entries() {
		written[e.Name] = e.Value.IsMap() || len(e.Value.List()) > 0
	}
	for _, need := range [][2]string{
		{"secret_file", "the file that holds the secret"}, {"host", "the one name that it may be sent to"}, {"methods", "a list such as [GET, HEAD]"},
		{"paths", "a list such as [/acme/**]"},
	} {
		if known && !written[need[0]] {
			entry.Key.Fail(fmt.Sprintf("credential %q has no %s; set it to %s", c.Name, need[0], need[1]))
		}
	}
	switch {
	case c.User != "" && !strings.EqualFold(cmp.Or(c.Scheme, credential.Basic), credential.Basic):
		entry.Key.Fail(`"user" goes only with the scheme Basic; remove one of the two`)
	case c.User != "":
		c.Scheme = credential.Basic
	case strings.EqualFold(c.Scheme, credential.Basic):
		entry.Key.Fail(`the scheme Basic needs a "user"; add one, and keep only the password in the file`)
	case !hasScheme && c.Header == "Authorization":
		c.Scheme = "Bearer"
	}
	return c, known
}

func parseCredentialHost(s string) (policy.Rule, error) {
	r, err := policy.ParseRule(s)
	switch {
	case err == nil && (r.Wildcard() || strings.HasSuffix(r.String(), ":*")):
		return r, fmt.Errorf("%q would let a job choose who gets the secret; write one name, with its port unless that is 443", s)
	case err == nil && strings.HasSuffix(r.String(), ":80"):
		return r, errors.New("a credential is sent only over TLS; give the server's HTTPS port")
	case err == nil && !strings.Contains(r.String(), ":"):
		return policy.ParseRule(r.String() + ":443")
	}
	return r, err
}

// framingHeaders say where a request goes or ends, or how its reply is encoded.
var framingHeaders = []string{
	"Host", "Connection", "Content-Length", "Transfer-Encoding", "Te", "Trailer", "Upgrade", "Keep-Alive", "Expect", "Range", "Accept-Encoding",
}

func parseHeader(s string) (string, error) {
	name := http.CanonicalHeaderKey(s)
	if !httpguts.ValidHeaderFieldName(s) || slices.Contains(framingHeaders, name) || strings.HasPrefix(name, "Proxy-") {
		return "", errors.New("write the name of a header that can carry a secret, such as Authorization or X-Api-Key, with no colon or value")
	}
	return name, nil
}

func parseScheme(s string) (string, error) {
	if strings.EqualFold(s, "none") {
		return "", nil
	} else if !httpguts.ValidHeaderFieldName(s) {
		return "", errors.New("write the one word that goes before the secret, such as Bearer, or none")
	}
	return s, nil
}

func parseUser(s string) (string, error) {
	if s == "" || strings.Contains(s, ":") {
		return "", errors.New("write a user's name, with no colon; the password goes in secret_file")
	}
	return s, nil
}

func parseVariable(s string) (string, error) {
	if !variableName().MatchString(s) || strings.HasPrefix(s, "FIREBREAK_") {
		return "", errors.New("write a variable's name, such as API_TOKEN, that does not start with FIREBREAK_")
	}
	return s, nil
}
