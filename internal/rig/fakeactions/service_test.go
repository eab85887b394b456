package fakeactions

import (
	"context"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// identity is what a runner reads from its configuration.
type identity struct {
	client string
	key    *rsa.PrivateKey
}

func readIdentity(t *testing.T, encoded string) identity {
	var files, parts map[string][]byte
	var credentials struct{ Data struct{ ClientID string } }
	must.Do(t, json.Unmarshal(must.Get(base64.StdEncoding.DecodeString(encoded)), &files))
	must.Do(t, json.Unmarshal(files[".credentials"], &credentials))
	must.Do(t, json.Unmarshal(files[".credentials_rsaparams"], &parts))
	n := func(name string) *big.Int { return new(big.Int).SetBytes(parts[name]) }
	return identity{credentials.Data.ClientID, &rsa.PrivateKey{PublicKey: rsa.PublicKey{N: n("modulus"), E: int(n("exponent").Int64())}, D: n("d"), Primes: []*big.Int{n("p"), n("q")}}}
}

func (i identity) grant(audience string) string {
	claims := jwt.RegisteredClaims{Issuer: i.client, Subject: i.client, Audience: []string{audience}, ExpiresAt: jwt.NewNumericDate(time.Now().Add(time.Minute))}
	return url.Values{
		"grant_type": {"client_credentials"}, "client_assertion_type": {"urn:ietf:params:oauth:client-assertion-type:jwt-bearer"},
		"client_assertion": {must.Get(jwt.NewWithClaims(jwt.SigningMethodPS256, claims).SignedString(i.key))},
	}.Encode()
}

// The real runner shows, in internal/e2e, that the service accepts what it should. This shows that it does not accept everything.
func TestOnlyTheRunnerWithTheKeyGetsIn(t *testing.T) {
	hub, l := must.Get(fakegithub.Start(t.TempDir())), must.Get(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer hub.Close()
	s := must.Get(Start(hub, l, t.TempDir()))
	defer s.Close()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must.Get(os.ReadFile(s.CAFile)))
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", l.Addr().String())
	}}}
	call := func(method, target, token, body string, want int) string {
		t.Helper()
		request := must.Get(http.NewRequestWithContext(t.Context(), method, "https://"+target, strings.NewReader(body)))
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/x-www-form-urlencoded"}}
		response, err := client.Do(request)
		must.Do(t, err)
		defer response.Body.Close()
		must.Equal(t, method+" "+target, response.StatusCode, want)
		return string(must.Get(io.ReadAll(response.Body)))
	}
	one, two := hub.AddRunner(fakegithub.Runner{Name: "one", Scope: "acme"}), hub.AddRunner(fakegithub.Runner{Name: "two", Scope: "acme"})
	first, second := readIdentity(t, s.configure(one)), readIdentity(t, s.configure(two))
	session := func(r fakegithub.Runner) string {
		return fmt.Sprintf(`{"agent": {"id": %d, "name": %q}}`, r.ID, r.Name)
	}
	const oauth = tokenHost + "/oauth2/token"

	var granted struct {
		Token string `json:"access_token"`
	}
	must.Do(t, json.Unmarshal([]byte(call("POST", oauth, "", first.grant(tokenURL), http.StatusOK)), &granted))
	call("POST", brokerHost+"/session", granted.Token, session(one), http.StatusOK)
	must.Equal(t, "who is online", fmt.Sprint(hub.Runners()[0].Online, hub.Runners()[1].Online), "true false")
	hub.RemoveRunner(two.ID)
	must.Contain(t, call("POST", oauth, "", second.grant(tokenURL), http.StatusBadRequest), "invalid_client")
	must.Equal(t, "violations so far", len(s.Violations()), 0)

	call("POST", oauth, "", identity{first.client, second.key}.grant(tokenURL), http.StatusUnauthorized)
	call("POST", oauth, "", first.grant("https://other.example.test"), http.StatusUnauthorized)
	call("POST", brokerHost+"/session", "made up", session(one), http.StatusUnauthorized)
	call("POST", brokerHost+"/session", granted.Token, session(two), http.StatusForbidden)
	call("POST", brokerHost+"/session", granted.Token, session(one), http.StatusConflict)
	call("POST", runHost+"/acquirejob", granted.Token, `{"jobMessageId": "not offered"}`, http.StatusNotFound)
	call("POST", runHost+"/completejob", granted.Token, "{}", http.StatusUnauthorized)
	call("PUT", StorageHost+"/logs?sig=unsigned", "", "", http.StatusForbidden)
	call("GET", resultsHost+"/other", "", "", http.StatusNotFound)
	must.Equal(t, "violations", len(s.Violations()), 9)
}
