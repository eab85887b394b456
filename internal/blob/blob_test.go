package blob_test

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/blob"
	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/rig/bucket"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// tested is a store, and a way to take it away.
type tested struct {
	blob.Store
	t   *testing.T
	cut func()
}

func open(t *testing.T, c config.Storage) blob.Store {
	s := must.Get(blob.Open(c))
	t.Cleanup(s.Close)
	return s
}

func (s tested) put(key, content string) {
	s.t.Helper()
	must.Do(s.t, s.Put(s.t.Context(), key, blob.Bytes([]byte(content))))
}

func (s tested) get(key string) (string, error) {
	r, err := s.Get(s.t.Context(), key)
	if err != nil {
		return "", err
	}
	defer r.Close()
	content, err := io.ReadAll(r)
	return string(content), err
}

func (s tested) list(folder string) string {
	return strings.Join(slices.Sorted(slices.Values(must.Get(blob.Keys(s.t.Context(), s, folder)))), " ")
}

// failing gives half of its bytes.
type failing struct{}

func (failing) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= 1<<16 {
		return 0, errors.New("the disk has failed")
	}
	return len(p), nil
}

var suite = map[string]func(*testing.T, tested){
	"objects come back as they were put": func(t *testing.T, s tested) {
		large := make([]byte, 17<<20) // at which the client would begin to upload in parts
		_, _ = rand.NewChaCha8([32]byte{}).Read(large)
		for i, content := range []string{"", "x", string(large), "replaced"} {
			s.put("a/b c+d%20é", content)
			must.Equal(t, fmt.Sprint("content ", i), must.Get(s.get("a/b c+d%20é")) == content, true)
		}
		must.Equal(t, "the list", s.list("a"), "a/b c+d%20é")
		_, err := s.get("a/other")
		must.Equal(t, "a missing object", err, blob.ErrNoObject)
	},
	"a list has one folder": func(t *testing.T, s tested) {
		for _, key := range []string{"r/1/x", "r/1/deep/y", "r/10/x", "r/1x", "s/1/x"} {
			s.put(key, key)
		}
		must.Equal(t, "the folder", s.list("r/1"), "r/1/deep/y r/1/x")
		must.Equal(t, "a missing folder", s.list("r/2"), "")
		must.Do(t, s.Delete(t.Context(), "r/1/x", "r/1/deep/y", "r/never"))
		must.Do(t, s.Delete(t.Context()))
		must.Equal(t, "what is left", s.list("r"), "r/10/x r/1x")
		s.put("r/1/x", "again")
		must.Equal(t, "after a deletion", must.Get(s.get("r/1/x")), "again")
	},
	"lists and deletions go beyond a page": func(t *testing.T, s tested) {
		if testing.Short() {
			t.Skip("slow")
		}
		var putting sync.WaitGroup
		for i := range 10 {
			putting.Go(func() {
				for j := range 110 {
					s.put(fmt.Sprintf("many/%d/%d", j, i), "x")
				}
			})
		}
		putting.Wait()
		keys := must.Get(blob.Keys(t.Context(), s, "many"))
		must.Equal(t, "keys", len(slices.Compact(slices.Sorted(slices.Values(keys)))), 1100)
		must.Do(t, s.Delete(t.Context(), keys...))
		must.Equal(t, "left", s.list("many"), "")
	},
	"a failed put changes nothing": func(t *testing.T, s tested) {
		s.put("a/b", "before")
		must.Fail(t, s.Put(t.Context(), "a/b", io.NewSectionReader(failing{}, 0, 1<<17)), "the disk has failed")
		must.Equal(t, "the content", must.Get(s.get("a/b")), "before")
		must.Equal(t, "the list", s.list("a"), "a/b")
	},
	"racing puts leave one of them": func(t *testing.T, s tested) {
		var putting sync.WaitGroup
		for _, letter := range []string{"a", "b", "c", "d"} {
			putting.Go(func() { s.put("a/b", strings.Repeat(letter, 1<<17)) })
		}
		putting.Wait()
		got := must.Get(s.get("a/b"))
		must.Equal(t, "one writer's bytes", strings.Count(got, got[:1]), 1<<17)
	},
	"no key leads outside": func(t *testing.T, s tested) {
		s.put("a/b", "")
		for _, key := range []string{"", ".", "../x", "a/../b", "/x", "a//b", "a/"} {
			_, getErr := s.get(key)
			_, listErr := blob.Keys(t.Context(), s, key)
			for _, err := range []error{s.Put(t.Context(), key, blob.Bytes(nil)), getErr, listErr, s.Delete(t.Context(), key)} {
				must.Fail(t, err, "is not the key of an object")
			}
		}
	},
	"a check leaves nothing": func(t *testing.T, s tested) {
		must.Do(t, blob.Check(t.Context(), s))
		must.Equal(t, "left", s.list("probes"), "")
	},
	"a list that is cut short says so": func(t *testing.T, s tested) {
		s.put("a/b", "")
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := blob.Keys(ctx, s, "a")
		must.Fail(t, err, "canceled")
		must.Fail(t, s.Delete(ctx, "a/b"), "canceled")
	},
	"a store that is away is not empty": func(t *testing.T, s tested) {
		s.put("a/b", "there")
		s.cut()
		_, getErr := s.get("a/b")
		_, listErr := blob.Keys(t.Context(), s, "a")
		for i, err := range []error{getErr, listErr, s.Put(t.Context(), "a/c", blob.Bytes(nil)), s.Delete(t.Context(), "a/b")} {
			must.Equal(t, fmt.Sprint("call ", i, ": ", err), err != nil && !errors.Is(err, blob.ErrNoObject), true)
		}
	},
}

func TestFolder(t *testing.T) {
	t.Parallel()
	for name, test := range suite {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "mount")
			must.Do(t, os.Mkdir(dir, 0o700))
			test(t, tested{open(t, config.Storage{Dir: dir}), t, func() {
				must.Do(t, errors.Join(os.Rename(dir, dir+".away"), os.Mkdir(dir, 0o700)))
			}})
		})
	}
	must.Fail(t, blob.Check(t.Context(), open(t, config.Storage{Dir: t.TempDir() + "/none"})), "correct storage.dir")
}

func TestS3(t *testing.T) {
	t.Parallel()
	bucket.New(t) // keeps the server for all
	for name, test := range suite {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := bucket.New(t)
			test(t, tested{open(t, b.Storage), t, b.Cut})
		})
	}
	t.Run("prefixes keep fleets apart", func(t *testing.T) {
		c := bucket.New(t).Storage
		all := tested{Store: open(t, c), t: t}
		c.Prefix += "ci/"
		tested{Store: open(t, c), t: t}.put("a/b", "")
		must.Equal(t, "the keys", all.list("ci")+"|"+all.list("a"), "ci/a/b|")
	})
	t.Run("mistakes are explained", testMistakes)
	t.Run("TLS", testTLS)
}

func testMistakes(t *testing.T) {
	b := bucket.New(t)
	id, secret, err := b.Storage.Credentials()
	must.Do(t, err)
	for name, key := range map[string]string{"another id": "other:" + secret, "another secret": id + ":other"} {
		c := b.Storage
		c.CredentialsFile = must.Write(t, t.TempDir()+"/key", key)
		s := open(t, c)
		err := blob.Check(t.Context(), s)
		must.Fail(t, err, "storage.credentials_file")
		must.Lack(t, err.Error(), secret)
		must.Write(t, c.CredentialsFile, id+":"+secret)
		must.Eventually(t, "a new key in place of "+name, func() bool { return blob.Check(t.Context(), s) == nil })
	}
	c := b.Storage
	c.CredentialsFile = must.Write(t, t.TempDir()+"/key", secret)
	_, err = blob.Open(c)
	must.Fail(t, err, "must hold one line")

	c = b.Storage
	c.Bucket = "missing"
	missing := open(t, c)
	must.Fail(t, blob.Check(t.Context(), missing), "make the bucket")
	_, err = missing.Get(t.Context(), "a/b")
	must.Fail(t, err, "make the bucket")
	must.Equal(t, "it has been made", must.Get(b.Client.BucketExists(t.Context(), c.Bucket)), false)

	b.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) })
	_, err = open(t, b.Storage).Get(t.Context(), "a/b")
	must.Equal(t, "a proxy's 404 is the store's word", errors.Is(err, blob.ErrNoObject), false)
}

func testTLS(t *testing.T) {
	c := bucket.New(t).Storage
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(must.Get(url.Parse(c.Endpoint))))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	c.Endpoint = front.URL
	must.Fail(t, blob.Check(t.Context(), open(t, c)), "storage.ca_file")
	c.CAFile = must.Write(t, t.TempDir()+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))
	must.Do(t, blob.Check(t.Context(), open(t, c)))
}
