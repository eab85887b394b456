package network

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/rig/outside"
	"github.com/firebreak-ci/firebreak/internal/rig/ratio"
)

const (
	files     = 3
	fileBytes = 8 << 20
	cipher    = tls.TLS_AES_128_GCM_SHA256
)

// nginxConfig verifies the server, keeps its connections, writes no reply to disk and logs each request, as Firebreak does.
const nginxConfig = `
user root;
worker_processes auto;
daemon off;
pid %[1]s/pid;
events { worker_connections 1024; }
http {
	access_log %[1]s/log;
	client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
	upstream allowed { server %[2]s; keepalive 16; }
	server {
		listen %[3]s ssl http2;
		ssl_certificate %[1]s/cert.pem;
		ssl_certificate_key %[1]s/key.pem;
		ssl_protocols TLSv1.3;
		ssl_conf_command Ciphersuites %[5]s;
		http2_chunk_size 16k;
		location / {
			limit_except GET { deny all; }
			proxy_pass https://allowed;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_set_header Host %[4]s;
			proxy_buffers 8 64k;
			proxy_buffer_size 64k;
			proxy_max_temp_file_size 0;
			proxy_ssl_protocols TLSv1.3;
			proxy_ssl_conf_command Ciphersuites %[5]s;
			proxy_ssl_server_name on;
			proxy_ssl_name %[4]s;
			proxy_ssl_verify on;
			proxy_ssl_trusted_certificate %[1]s/cert.pem;
		}
	}
}
`

func startNginx(b *testing.B, server netip.AddrPort, cert *outside.Certificate) proxy {
	return startRival(b, func(listener string) *exec.Cmd {
		dir := b.TempDir()
		must.Write(b, dir+"/cert.pem", string(cert.PEM))
		must.Write(b, dir+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must.Get(x509.MarshalPKCS8PrivateKey(cert.TLS.PrivateKey))})))
		config := must.Write(b, dir+"/nginx.conf", fmt.Sprintf(nginxConfig, dir, server, listener, serverName, tls.CipherSuiteName(cipher)))
		cmd := exec.CommandContext(b.Context(), program("nginx"), "-e", "stderr", "-p", dir, "-c", config)
		cmd.Env = append(os.Environ(), "NGINX=3;") // how nginx inherits a listener
		return cmd
	})
}

func BenchmarkRatioInspected(b *testing.B) {
	row := func(id, version string) ratio.Comparison {
		return ratio.Comparison{
			ID: id, Measure: "Inspected throughput, client in " + version, Unit: ratio.BytesPerSecond, Target: ratio.AtLeast(0.8),
			Ours: &ratio.Side{Name: "Firebreak"}, Rival: &ratio.Side{Name: "nginx as a TLS-to-TLS proxy"},
			Note: fmt.Sprintf("%d connections, each with %d files of %d MiB; %s throughout, and HTTP/1.1 to the server", streams, files, fileBytes>>20, tls.CipherSuiteName(cipher)),
		}
	}
	rows := []ratio.Comparison{row("inspected", "HTTP/1.1"), row("inspected-http2", "HTTP/2")}
	if !ready(b, []string{"nginx", "ip", "nft"}, rows...) {
		return
	}
	cert := must.Get(outside.NewCertificate(serverName))
	server := serveFiles(b, cert)
	ours, authority := startGateway(b, gatewayOrder{Server: server, Trust: cert.PEM})
	rival := startNginx(b, server, cert)
	cert.Pool.AppendCertsFromPEM([]byte(authority))
	for i, c := range rows {
		c.Ours.Run = ours.rate(b, streams*files*fileBytes, downloads(b, ours, cert.Pool, i+1))
		c.Rival.Run = rival.rate(b, streams*files*fileBytes, downloads(b, rival, cert.Pool, i+1))
		ratio.Run(b, rounds, c)
	}
}

func serveFiles(b *testing.B, cert *outside.Certificate) netip.AddrPort {
	file := make([]byte, fileBytes)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS.CipherSuite != cipher {
			http.Error(w, "another cipher", http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Length", strconv.Itoa(len(file)))
		_, _ = w.Write(file)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert.TLS}}
	server.StartTLS()
	b.Cleanup(server.Close)
	return outside.Addr(server.Listener.Addr())
}

// downloads returns the work of clients that keep their connections, and speak this major version of HTTP.
func downloads(b *testing.B, p proxy, roots *x509.CertPool, version int) func(proxy) error {
	clients := make([]*http.Client, streams)
	for i := range clients {
		clients[i] = &http.Client{Timeout: time.Minute, Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: version == 2,
			DialContext: func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
				err = inside(p.namespace, func() error {
					conn, err = new(net.Dialer).DialContext(ctx, "tcp", p.address.String())
					return err
				})
				return conn, err
			},
		}}
		b.Cleanup(clients[i].CloseIdleConnections)
	}
	return func(proxy) error {
		var all errgroup.Group
		for _, client := range clients {
			all.Go(func() (err error) {
				for done := 0; done < files && err == nil; done++ {
					err = download(b.Context(), client, version)
				}
				return err
			})
		}
		return all.Wait()
	}
}

func download(ctx context.Context, client *http.Client, version int) error {
	reply, err := client.Do(must.Get(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+serverName+"/file", nil)))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	n, err := io.Copy(io.Discard, reply.Body)
	if err == nil && (n != fileBytes || reply.ProtoMajor != version || reply.TLS.CipherSuite != cipher) {
		err = fmt.Errorf("got %s with %d bytes, in %s and %s", reply.Status, n, reply.Proto, tls.CipherSuiteName(reply.TLS.CipherSuite))
	}
	return err
}
