package blob

import (
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/firebreak-ci/firebreak/internal/config"
)

// rereadKey is how soon a new key is used.
const rereadKey = time.Second

// keyFile is the one source of credentials. The environment and a cloud's metadata service are never asked.
type keyFile struct {
	storage config.Storage
	read    time.Time
}

func (k *keyFile) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return k.Retrieve()
}

func (k *keyFile) Retrieve() (credentials.Value, error) {
	id, secret, err := k.storage.Credentials()
	if err == nil {
		k.read = time.Now()
	}
	return credentials.Value{AccessKeyID: id, SecretAccessKey: secret, SignerType: credentials.SignatureV4}, err
}

func (k *keyFile) IsExpired() bool { return time.Since(k.read) > rereadKey }
