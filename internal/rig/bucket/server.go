package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	name      = "tests"
	region    = "us-east-1"
	startTime = 2 * time.Minute
)

// parts each have a port for HTTP and one for gRPC.
var parts = []string{"master", "volume", "filer", "s3"}

// server is one SeaweedFS, on loopback.
type server struct {
	address, keyID, secret string
	client                 *minio.Client
	stop                   func()
}

// A server takes seconds to start, so tests that run at the same time, and subtests, share one.
var shared struct {
	sync.Mutex
	*server
	users int
}

func serverFor(t testing.TB) *server {
	t.Helper()
	program, err := exec.LookPath("weed")
	if err != nil {
		t.Skip("!!! NOT TESTED WITH S3: there is no weed on PATH; `make test` installs it, if micromamba is there !!!")
	}
	shared.Lock()
	defer shared.Unlock()
	// A port can be taken between being chosen and being used.
	for try := 0; shared.server == nil; try++ {
		if shared.server, err = start(program); err != nil && try == 2 {
			t.Fatal(err)
		}
	}
	shared.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if shared.users--; shared.users == 0 {
			shared.stop()
			shared.server = nil
		}
	})
	return shared.server
}

func freePorts(n int) (ports []string, _ error) {
	for range n {
		l, err := (&net.ListenConfig{}).Listen(context.Background(), "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports = append(ports, strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

func start(program string) (_ *server, err error) {
	ports, err := freePorts(2 * len(parts))
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "firebreak-s3-")
	if err != nil {
		return nil, err
	}
	s := &server{address: "127.0.0.1:" + ports[6], keyID: rand.Text(), secret: rand.Text(), stop: func() {
		_ = os.RemoveAll(dir)
		for i, part := range parts { // no flag moves these
			_ = os.Remove("/tmp/seaweedfs-" + part + "-grpc-" + ports[2*i+1] + ".sock")
		}
	}}
	defer func() {
		if err != nil {
			said, _ := os.ReadFile(filepath.Join(dir, "log"))
			err = fmt.Errorf("start SeaweedFS: %w\n%s", err, said[max(len(said)-4096, 0):])
			s.stop()
		}
	}()
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "Write", "List"]}]}`, s.keyID, s.secret)
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600); err != nil {
		return nil, err
	}
	args := strings.Fields(`server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
		-master.volumeSizeLimitMB=4096 -volume.max=1024 -volume.minFreeSpace=0 -volume.preStopSeconds=0
		-filer.localSocket=filer.sock -s3 -s3.config=s3.json -s3.iam=false -s3.port.iceberg=0 -s3.localSocket=s3.sock`)
	for i, part := range parts {
		args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
	}
	exited, err := s.run(program, dir, args)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true}
	s.client, err = minio.New(s.address, &minio.Options{Creds: credentials.NewStaticV4(s.keyID, s.secret, ""), Region: region, Transport: transport, MaxRetries: 1})
	if err != nil {
		return nil, err
	}
	return s, s.await(exited)
}

// run keeps a thread for the server, which the kernel kills when that ends: so even a test that is killed leaves none.
func (s *server) run(program, dir string, args []string) (<-chan struct{}, error) {
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	ctx, kill := context.WithCancel(context.Background())
	cmd := exec.CommandContext(ctx, program, append([]string{"-logtostderr"}, args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = dir, log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// The bucket would otherwise begin with seven volumes.
	cmd.Env = []string{"HOME=" + dir, "TMPDIR=" + dir, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait()
		}
	}()
	remove := s.stop
	s.stop = func() {
		kill()
		<-exited
		remove()
	}
	return exited, <-started
}

// await waits for a write, which works some time after the port is open.
func (s *server) await(exited <-chan struct{}) error {
	ctx, cancel := context.WithTimeout(context.Background(), startTime)
	defer cancel()
	for made := false; ; {
		var err error
		if !made {
			err = s.client.MakeBucket(ctx, name, minio.MakeBucketOptions{})
			made = err == nil || minio.ToErrorResponse(err).Code == minio.BucketAlreadyOwnedByYou
		}
		if made {
			if _, err = s.client.PutObject(ctx, name, "ready", strings.NewReader("ready"), 5, minio.PutObjectOptions{}); err == nil {
				return nil
			}
		}
		select {
		case <-exited:
			return errors.New("it has exited")
		case <-ctx.Done():
			return err
		case <-time.After(50 * time.Millisecond):
		}
	}
}
