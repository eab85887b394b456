package blob

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/firebreak-ci/firebreak/internal/config"
)

const (
	// tries is small, since every caller can try again, and some hold a lock.
	tries = 3
	// maxSinglePut is S3's. An upload in parts is the last resort, as a crash would leave its parts behind.
	maxSinglePut = 5 << 30
)

type s3 struct {
	config config.Storage
	client *minio.Client
	close  func()
}

func openS3(c config.Storage) (Store, error) {
	endpoint, err := url.Parse(c.Endpoint)
	if err != nil {
		return nil, err
	}
	authorities, err := c.Authorities()
	if err != nil {
		return nil, err
	}
	key := credentials.New(&keyFile{storage: c})
	if _, err := key.GetWithContext(nil); err != nil {
		return nil, err
	}
	transport := newTransport(authorities)
	client, err := minio.New(endpoint.Host, &minio.Options{Creds: key, Secure: endpoint.Scheme == "https", Transport: transport, Region: c.Region, MaxRetries: tries})
	if err != nil {
		return nil, fmt.Errorf("storage.endpoint: %w", err)
	}
	// Requests go to the endpoint that was named, which may be all that a firewall allows.
	client.SetS3EnableDualstack(false)
	return &s3{c, client, transport.CloseIdleConnections}, nil
}

func (s *s3) String() string {
	return strings.TrimSuffix(s.config.Endpoint+"/"+s.config.Bucket+"/"+s.config.Prefix, "/")
}

func (s *s3) Close() { s.close() }

func (s *s3) ready(ctx context.Context) error {
	_, err := Keys(ctx, s, probes)
	return err
}

// explain adds the fix for what an operator can get wrong.
func explain(verb, key string, err error) error {
	if err == nil {
		return nil
	}
	var fix string
	refusal, _ := errors.AsType[minio.ErrorResponse](err)
	switch refusal.Code {
	case minio.NoSuchBucket:
		fix = "; make the bucket, or correct storage.bucket"
	case minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch:
		fix = "; correct the key in storage.credentials_file"
	case minio.AccessDenied:
		fix = "; check storage.bucket, and let the key in storage.credentials_file list the bucket and get, put and delete its objects"
	case minio.AuthorizationHeaderMalformed, minio.InvalidRegion, "PermanentRedirect":
		fix = "; correct storage.region and storage.endpoint"
	case "RequestTimeTooSkewed":
		fix = "; correct this host's clock"
	}
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		fix = "; name the server's authority in storage.ca_file"
	}
	return fmt.Errorf("%s %s: %w%s", verb, key, err, fix)
}

func (s *s3) Put(ctx context.Context, key string, content *io.SectionReader) error {
	if err := checkKey(key); err != nil {
		return err
	}
	// With the MD5 the server refuses what was damaged on the way, and every server knows it.
	_, err := s.client.PutObject(ctx, s.config.Bucket, s.config.Prefix+key, content, content.Size(), minio.PutObjectOptions{
		DisableMultipart: content.Size() <= maxSinglePut, SendContentMd5: true, DisableContentSha256: true,
	})
	return explain("write", key, err)
}

func (s *s3) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := checkKey(key); err != nil {
		return nil, err
	}
	body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.config.Bucket, s.config.Prefix+key, minio.GetObjectOptions{})
	// The client makes up this code for any 404, such as a proxy's. Only the store's own comes in XML.
	if refusal, _ := errors.AsType[minio.ErrorResponse](err); refusal.Code == minio.NoSuchKey && refusal.XMLName.Local == "Error" {
		return nil, ErrNoObject
	}
	return body, explain("read", key, err)
}

func (s *s3) List(ctx context.Context, folder string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if err := checkKey(folder); err != nil {
			yield("", err)
			return
		}
		for object := range s.client.ListObjectsIter(ctx, s.config.Bucket, minio.ListObjectsOptions{Prefix: s.config.Prefix + folder + "/", Recursive: true}) {
			if object.Err != nil {
				yield("", explain("list", folder, object.Err))
				return
			}
			// Some servers list folders too.
			if !strings.HasSuffix(object.Key, "/") && !yield(strings.TrimPrefix(object.Key, s.config.Prefix), nil) {
				return
			}
		}
		if err := ctx.Err(); err != nil { // at which the client just ends the list
			yield("", err)
		}
	}
}

func (s *s3) Delete(ctx context.Context, keys ...string) error {
	objects := make([]minio.ObjectInfo, len(keys))
	for i, key := range keys {
		if err := checkKey(key); err != nil {
			return err
		}
		objects[i].Key = s.config.Prefix + key
	}
	if len(keys) == 0 {
		return nil
	}
	results, err := s.client.RemoveObjectsWithIter(ctx, s.config.Bucket, slices.Values(objects), minio.RemoveObjectsOptions{})
	if err != nil {
		return explain("delete", keys[0], err)
	}
	for result := range results {
		if result.Err != nil {
			return explain("delete", keys[0], result.Err)
		}
	}
	return ctx.Err()
}
