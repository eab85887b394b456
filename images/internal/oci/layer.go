package oci

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow bounds the memory that a zstd stream can ask for. It is the zstd program's own limit.
const maxWindow = 128 << 20

// Layer is a tar archive of changes to a file system, perhaps compressed.
type Layer struct {
	// Size is as stored, before decompression.
	Size int64
	// digest is of the layer as stored, and empty in Docker's older archives. content is of the plain archive.
	digest, content v1.Hash
	open            func(context.Context) (io.ReadCloser, error)
	// verified says that it is in a spool and has been checked as a whole, so that content is not needed.
	verified bool
}

// Spool is a file for what cannot be read twice.
type Spool interface {
	io.WriteSeeker
	io.ReaderAt
}

// Download copies the layer to the end of a spool, from where it is read afterwards.
func (l *Layer) Download(ctx context.Context, spool Spool) error {
	start, err := spool.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	r, err := l.open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	size, err := io.Copy(spool, verifying(io.LimitReader(r, l.Size), l.digest, mismatch(l.digest)))
	if err != nil {
		return err
	}
	l.digest, l.open = v1.Hash{}, func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.NewSectionReader(spool, start, size)), nil
	}
	return nil
}

// Read passes the plain archive to fn, and then verifies it. Nothing that fn read counts unless Read succeeds.
// It takes the archive's size from budget, and stops when that is spent.
func (l Layer) Read(ctx context.Context, budget *Budget, fn func(io.Reader) error) error {
	stored, err := l.open(ctx)
	if err != nil {
		return err
	}
	defer stored.Close()
	// Some compressed streams are long and give nothing, so this side heeds ctx too.
	var packed io.Reader = &metered{ctx: ctx, r: stored}
	if l.digest.Hex != "" {
		packed = verifying(packed, l.digest, mismatch(l.digest))
	}
	plain, _, err := decompress(packed)
	if err != nil {
		return err
	}
	defer plain.Close()
	var r io.Reader = &metered{ctx, plain, budget}
	if !l.verified {
		r = verifying(r, l.content, Unusable("a layer does not match its digest, %s", l.content))
	}
	if err := fn(r); err != nil {
		return err
	}
	if _, err = io.Copy(io.Discard, r); err == nil {
		_, err = io.Copy(io.Discard, packed)
	}
	return err
}

// decompress goes by the first bytes, since media types and file names are often wrong.
func decompress(r io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, err := buffered.Peek(10)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, false, err
	case bytes.HasPrefix(head, []byte("\x1f\x8b\x08")):
		plain, err = gzip.NewReader(buffered)
		return plain, true, err
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")), len(head) > 3 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18":
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, true, err
		}
		return decoder.IOReadCloser(), true, nil
	case bytes.HasPrefix(head, []byte("BZh")) && bytes.HasSuffix(head, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(buffered)), true, nil
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		return nil, true, Unusable("it is compressed with xz; use gzip, zstd or bzip2, or pipe it through `xz -dc`")
	}
	return io.NopCloser(buffered), false, nil
}

// Budget counts bytes against the operator's limit.
type Budget struct {
	Limit int64
	spent int64
}

// Spend fails once the limit is passed.
func (b *Budget) Spend(n int64) error {
	if n < 0 || n > b.Limit-b.spent {
		return TooLarge(b.Limit)
	}
	b.spent += n
	return nil
}

// metered stops reading when its context ends or its budget, if it has one, is spent.
type metered struct {
	ctx    context.Context
	r      io.Reader
	budget *Budget
}

func (m *metered) Read(p []byte) (int, error) {
	if m.ctx.Err() != nil {
		return 0, context.Cause(m.ctx)
	}
	n, err := m.r.Read(p)
	if m.budget != nil {
		if err := m.budget.Spend(int64(n)); err != nil {
			return 0, err
		}
	}
	return n, err
}

// mismatch is not ErrUnusable: the bytes may have been damaged on their way.
func mismatch(digest v1.Hash) error {
	return fmt.Errorf("the content of %s does not match that digest", digest)
}

// verifying returns a reader that ends with wrong, and not io.EOF, unless r had this digest.
func verifying(r io.Reader, digest v1.Hash, wrong error) io.Reader {
	hasher, err := v1.Hasher(digest.Algorithm)
	if err != nil {
		return &verifier{err: Unusable("a digest is missing or of an unknown kind")}
	}
	return &verifier{r: io.TeeReader(r, hasher), hasher: hasher, want: digest.Hex, wrong: wrong}
}

type verifier struct {
	r          io.Reader
	hasher     hash.Hash
	want       string
	wrong, err error
}

func (v *verifier) Read(p []byte) (n int, _ error) {
	if v.err == nil {
		if n, v.err = v.r.Read(p); errors.Is(v.err, io.EOF) && hex.EncodeToString(v.hasher.Sum(nil)) != v.want {
			v.err = v.wrong
		}
	}
	return n, v.err
}
