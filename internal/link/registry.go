package link

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/ledger"
	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// TokenPrefix starts every worker's token, so that a scanner can find one that has leaked.
const TokenPrefix = "fbw_"

var workerName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,63}$`)

func checkName(name string) error {
	if !workerName.MatchString(name) {
		return errors.New("a worker's name has up to 64 small letters, digits, dots, dashes and underscores, and starts with a letter or digit")
	}
	return nil
}

// newToken returns one so long and random that a plain hash of it is safe to store.
func newToken() string {
	var random [32]byte
	_, _ = rand.Read(random[:])
	return TokenPrefix + hex.EncodeToString(random[:])
}

func hashOf(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

// Registry adds, changes and revokes workers for Actor. It needs no daemon.
// What grants something is entered in the ledger first, and a revocation last, so that trouble there never leaves a worker with more.
type Registry struct {
	DB     *store.Store
	Ledger interface {
		Act(context.Context, ledger.Action) error
	}
	Actor string
}

func (r Registry) enter(ctx context.Context, verb record.Verb, name, detail string) error {
	if err := r.Ledger.Act(ctx, ledger.Action{Actor: r.Actor, Verb: verb, Target: name, Detail: detail}); err != nil {
		return fmt.Errorf("nothing was changed, as the ledger did not take it: %w", err)
	}
	return nil
}

func describe(labels []string) string {
	if len(labels) == 0 {
		return "no labels"
	}
	return "labels " + strings.Join(labels, ", ")
}

// find takes a token too: whoever finds a leaked one does not have its name.
func (r Registry) find(ctx context.Context, nameOrToken string) (store.Identity, error) {
	all, err := r.DB.Identities(ctx)
	if err != nil {
		return store.Identity{}, err
	}
	written := strings.TrimSpace(nameOrToken)
	for _, id := range all {
		if id.Name == written || slices.Equal(id.Hash, hashOf(written)) {
			return id, nil
		}
	}
	return store.Identity{}, errNoWorker
}

var errNoWorker = errors.New("there is no such worker; `firebreak workers list` shows their names")

// Add returns the new worker's token, which is not kept.
func (r Registry) Add(ctx context.Context, name string, labels []string) (token string, err error) {
	labels, err = jobfile.ParseLabels(labels)
	if err := errors.Join(checkName(name), err); err != nil {
		return "", err
	}
	taken := fmt.Errorf("a worker has or had the name %s, and records know workers by name; choose another, or give that one a new token with `firebreak workers rotate`", name)
	if _, err := r.find(ctx, name); err == nil {
		return "", taken
	} else if !errors.Is(err, errNoWorker) {
		return "", err
	}
	if err := r.enter(ctx, "worker.add", name, describe(labels)); err != nil {
		return "", err
	}
	token = newToken()
	if added, err := r.DB.AddWorker(ctx, store.Identity{Name: name, Labels: labels, Hash: hashOf(token)}); err != nil {
		return "", err
	} else if !added {
		return "", taken
	}
	return token, nil
}

// Label replaces a worker's labels.
func (r Registry) Label(ctx context.Context, name string, labels []string) error {
	labels, err := jobfile.ParseLabels(labels)
	if err != nil {
		return err
	}
	id, err := r.find(ctx, name)
	if err == nil {
		err = r.enter(ctx, "worker.label", id.Name, describe(labels))
	}
	if err != nil {
		return err
	}
	return r.DB.LabelWorker(ctx, id.Name, labels)
}

// Rotate replaces a worker's token, and with restore lets a revoked one in again. One that is known by its socket gets no token.
func (r Registry) Rotate(ctx context.Context, name string, restore bool) (token string, err error) {
	id, err := r.find(ctx, name)
	verb := record.Verb("worker.rotate")
	switch revoked := !id.Revoked.IsZero(); {
	case err != nil:
		return "", err
	case revoked && !restore:
		return "", fmt.Errorf("the worker %s has been revoked; add --restore to let it in again", id.Name)
	case revoked:
		verb = "worker.restore"
	case id.Hash == nil:
		return "", fmt.Errorf("the worker %s has no token, as it is root on workers.socket", id.Name)
	}
	if err := r.enter(ctx, verb, id.Name, ""); err != nil {
		return "", err
	}
	if id.Hash != nil {
		token = newToken()
		id.Hash = hashOf(token)
	}
	if err := r.DB.SetWorkerToken(ctx, id.Name, id.Hash, verb == "worker.restore"); err != nil {
		return "", err
	}
	return token, nil
}

// Revoke shuts a worker out, given its name or its token. changed is false if it had been before.
func (r Registry) Revoke(ctx context.Context, nameOrToken string) (name string, changed bool, err error) {
	id, err := r.find(ctx, nameOrToken)
	if err != nil || !id.Revoked.IsZero() {
		return id.Name, false, err
	}
	if err := r.DB.RevokeWorker(ctx, id.Name); err != nil {
		return id.Name, false, err
	}
	if err := r.Ledger.Act(context.WithoutCancel(ctx), ledger.Action{Actor: r.Actor, Verb: "worker.revoke", Target: id.Name}); err != nil {
		return id.Name, true, fmt.Errorf("the worker is revoked, but the ledger did not take that: %w", err)
	}
	return id.Name, true, nil
}
