package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// TokenPrefix starts every API token, so that a scanner can find one that has leaked.
const TokenPrefix = "fbk_"

var tokenName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// Tokens makes and revokes API tokens for Actor. It needs no daemon.
type Tokens struct {
	DB     *store.Store
	Ledger Ledger
	Actor  string
}

// TokenSpec describes a token to make.
type TokenSpec struct {
	Name string
	Role store.Role
	// Repositories keep a reader to some: each is "owner/name", a numeric id, or "owner/name#id".
	Repositories []string
	// Expires is zero for never.
	Expires time.Time
}

// Create returns the new token and its secret, which is not kept.
func (t Tokens) Create(ctx context.Context, spec TokenSpec) (store.Token, string, error) {
	token, err := t.check(ctx, spec)
	if err != nil {
		return token, "", err
	}
	// Logged first, so that no token works that the ledger does not have.
	if err := t.Ledger.Act(ctx, ledger.Action{Actor: t.Actor, Verb: "token.create", Target: token.Name, Detail: DescribeToken(token)}); err != nil {
		return token, "", fmt.Errorf("no token was made, as the ledger did not take it: %w", err)
	}
	s := newSecret(TokenPrefix)
	if err := t.DB.AddToken(ctx, token, s.hash()); err != nil {
		return token, "", err
	}
	return token, string(s), nil
}

func (t Tokens) check(ctx context.Context, spec TokenSpec) (store.Token, error) {
	token := store.Token{
		Name: spec.Name, Role: spec.Role, Repositories: []store.Scope{}, CreatedBy: t.Actor,
		Created: time.Now().UTC().Truncate(time.Second), Expires: spec.Expires.UTC().Truncate(time.Second),
	}
	switch {
	case !tokenName.MatchString(spec.Name):
		return token, errors.New("a token's name has up to 64 letters, digits, dots, dashes and underscores, and starts with a letter or digit")
	case !slices.Contains([]store.Role{store.Operator, store.Auditor, store.Reader}, spec.Role):
		return token, fmt.Errorf("there is no role %q; use operator, auditor or reader", spec.Role)
	case spec.Role != store.Reader && len(spec.Repositories) > 0:
		return token, fmt.Errorf("an %s sees every repository; to keep a token to some, give it the role reader", spec.Role)
	}
	if _, err := t.DB.TokenNamed(ctx, spec.Name); err == nil {
		return token, fmt.Errorf("%w, and the ledger knows tokens by name; choose another than %s", store.ErrNameTaken, spec.Name)
	} else if !errors.Is(err, store.ErrNoToken) {
		return token, err
	}
	known, err := t.DB.KnownRepositories(ctx)
	if err != nil {
		return token, err
	}
	for _, written := range spec.Repositories {
		scope, err := findRepository(known, written)
		if err != nil {
			return token, err
		}
		if !slices.ContainsFunc(token.Repositories, func(s store.Scope) bool { return s.ID == scope.ID }) {
			token.Repositories = append(token.Repositories, scope)
		}
	}
	return token, nil
}

// findRepository turns a name into an id now, since the name may be another repository's later.
func findRepository(known []store.KnownRepository, written string) (store.Scope, error) {
	written = strings.TrimSpace(written)
	name, _, _ := strings.Cut(written, "#")
	id, err := strconv.ParseInt(written[strings.LastIndexByte(written, '#')+1:], 10, 64)
	byID := err == nil && id > 0
	var found []store.Scope
	for _, r := range known {
		if (byID && r.ID == id) || (!byID && strings.EqualFold(r.FullName, written)) {
			found = append(found, store.Scope{ID: r.ID, Name: r.FullName})
		}
	}
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return store.Scope{}, fmt.Errorf("several repositories have had the name %s; write which: %s", written, scopes(found))
	case byID:
		return store.Scope{ID: id, Name: name}, nil
	default:
		return store.Scope{}, fmt.Errorf("no job has been of a repository %q; check the name, or write OWNER/NAME#ID with the id that `gh api repos/OWNER/NAME --jq .id` prints", written)
	}
}

func scopes(list []store.Scope) string {
	names := make([]string, len(list))
	for i, s := range list {
		names[i] = fmt.Sprintf("%s#%d", s.Name, s.ID)
	}
	return strings.Join(names, ", ")
}

// DescribeScope names the repositories that a token is for.
func DescribeScope(t store.Token) string { return cmp.Or(scopes(t.Repositories), "every repository") }

// DescribeToken says what a token allows, and for how long.
func DescribeToken(t store.Token) string {
	until := "it is revoked"
	if !t.Expires.IsZero() {
		until = t.Expires.Format(time.RFC3339)
	}
	return fmt.Sprintf("%s of %s, until %s", t.Role, DescribeScope(t), until)
}

// Revoke ends a token at once, given its name or its secret. changed is false if it had been revoked before.
func (t Tokens) Revoke(ctx context.Context, name string) (token store.Token, changed bool, err error) {
	// Whoever finds a leaked token has its secret, and not its name.
	if token, err = t.DB.TokenByHash(ctx, secret(strings.TrimSpace(name)).hash()); errors.Is(err, store.ErrNoToken) {
		token, err = t.DB.TokenNamed(ctx, name)
	}
	if errors.Is(err, store.ErrNoToken) {
		return token, false, fmt.Errorf("%w; `firebreak token list` shows their names", err)
	} else if err != nil || !token.Revoked.IsZero() {
		return token, false, err
	}
	// Revoked first: trouble with the ledger must not keep a leaked token working.
	token.Revoked = time.Now().UTC().Truncate(time.Second)
	if err := t.DB.RevokeToken(ctx, token.Name, token.Revoked); err != nil {
		return token, false, err
	}
	if err := t.Ledger.Act(context.WithoutCancel(ctx), ledger.Action{Actor: t.Actor, Verb: "token.revoke", Target: token.Name}); err != nil {
		return token, true, fmt.Errorf("the token is revoked, but the ledger did not take that: %w", err)
	}
	return token, true, nil
}
