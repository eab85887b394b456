package oci

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// FromRoot makes an image of the one layer that write gives, which may take up to limit bytes of an empty spool.
func FromRoot(write func(io.Writer) error, env []string, spool Spool, limit int64) (*Image, error) {
	config := v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{Env: env}}
	describe := func(layers ...Layer) (*Image, error) {
		data, err := json.Marshal(config)
		if err != nil {
			return nil, err
		}
		return assemble(data, layers)
	}
	if _, err := describe(); err != nil { // before the long part
		return nil, err
	}
	hash, budget := sha256.New(), &Budget{Limit: limit}
	if err := write(io.MultiWriter(spending{budget}, hash, spool)); err != nil {
		return nil, err
	}
	config.RootFS.DiffIDs = []v1.Hash{{Algorithm: "sha256", Hex: hex.EncodeToString(hash.Sum(nil))}}
	return describe(Layer{Size: budget.spent, open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(spool, 0, budget.spent)), nil
	}})
}

type spending struct{ *Budget }

func (s spending) Write(p []byte) (int, error) { return len(p), s.Spend(int64(len(p))) }
