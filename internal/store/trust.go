package store

import (
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
)

// CredentialTrust returns the level that decides which credentials the trigger's jobs get. An approval does not raise it.
func (t Trigger) CredentialTrust() config.Trust {
	switch {
	case t.Trust != Trusted:
		return config.TrustAny
	case t.Event == jobfile.Push && t.Tag == "" && t.Branch == t.DefaultBranch:
		return config.TrustDefaultBranch
	default:
		return config.TrustWriter
	}
}
