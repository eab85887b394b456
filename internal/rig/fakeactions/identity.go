package fakeactions

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"math/big"
	"net/http"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"

	"github.com/firebreak-ci/firebreak/internal/rig/fakegithub"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const (
	tokenURL = "https://" + tokenHost + "/oauth2/token"
	// clockSkew is what GitHub allows a runner.
	clockSkew = 5 * time.Minute
)

type runner struct {
	id   int64
	name string
	key  *rsa.PublicKey
	// secrets are the forms that its private key travels in.
	secrets []string

	// The rest is under the service's lock.
	session string
	job     *Job
}

// configure returns a just-in-time configuration: the three files that registering would have left.
func (s *Service) configure(r fakegithub.Runner) string {
	key, client := must.Get(rsa.GenerateKey(rand.Reader, 2048)), uuid.NewString()
	// .NET takes only numbers of the key's full or half length.
	whole := func(n *big.Int) []byte { return n.FillBytes(make([]byte, key.Size())) }
	half := func(n *big.Int) []byte { return n.FillBytes(make([]byte, key.Size()/2)) }
	keyFile := encode(object{
		"modulus": whole(key.N), "exponent": big.NewInt(int64(key.E)).Bytes(), "d": whole(key.D), "p": half(key.Primes[0]), "q": half(key.Primes[1]),
		"dp": half(key.Precomputed.Dp), "dq": half(key.Precomputed.Dq), "inverseQ": half(key.Precomputed.Qinv),
	})
	text := base64.StdEncoding.EncodeToString
	encoded := fakegithub.EncodeJITConfig(map[string][]byte{
		".runner": encode(object{
			"agentId": r.ID, "agentName": r.Name, "poolId": r.Group, "ephemeral": true, "workFolder": "_work", "gitHubUrl": "https://" + GitHubHost + "/" + r.Scope,
			"serverUrl": "https://" + pipelineHost + "/", "serverUrlV2": "https://" + brokerHost + "/", "useV2Flow": true,
		}),
		".credentials":           encode(object{"scheme": "OAuth", "data": object{"clientId": client, "authorizationUrl": tokenURL, "requireFipsCryptography": "True"}}),
		".credentials_rsaparams": keyFile,
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	// Pieces, so that a copy that was cut short is found too.
	const piece = 64
	s.runners[client] = &runner{id: r.ID, name: r.Name, key: &key.PublicKey, secrets: []string{encoded[len(encoded)/2:][:piece], text(keyFile)[:piece], text(whole(key.D))[:piece]}}
	return encoded
}

// Secrets returns text that is there wherever a runner's configuration, its key or one of its tokens has leaked.
func (s *Service) Secrets() (secrets []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runners {
		secrets = append(secrets, r.secrets...)
		if r.job != nil {
			secrets = append(secrets, r.job.token)
		}
	}
	for token := range s.tokens {
		secrets = append(secrets, token)
	}
	return secrets
}

// issueToken is the OAuth client credentials grant, with an assertion that the runner's key has signed.
func (s *Service) issueToken(w http.ResponseWriter, r *http.Request) error {
	if r.PostFormValue("grant_type") != "client_credentials" || r.PostFormValue("client_assertion_type") != "urn:ietf:params:oauth:client-assertion-type:jwt-bearer" {
		return errors.New("that is not the client credentials grant with a JWT")
	}
	var signer *runner
	var claims jwt.RegisteredClaims
	_, err := jwt.ParseWithClaims(r.PostFormValue("client_assertion"), &claims, func(*jwt.Token) (any, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if signer = s.runners[claims.Issuer]; signer == nil || claims.Subject != claims.Issuer {
			return nil, errors.New("no such client")
		}
		return signer.key, nil
	}, jwt.WithValidMethods([]string{"PS256"}), jwt.WithAudience(tokenURL), jwt.WithExpirationRequired(), jwt.WithLeeway(clockSkew))
	if err != nil {
		return refusal{http.StatusUnauthorized, err.Error()}
	}
	if !s.registered(signer) {
		return reply(w, http.StatusBadRequest, object{"error": "invalid_client", "error_description": "The registration has been removed."})
	}
	token := newToken()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tokens[token] = signer
	return reply(w, http.StatusOK, object{"access_token": token, "token_type": "JWT", "expires_in": 3600})
}

func (s *Service) registered(r *runner) bool {
	_, ok := s.hub.Runner(r.id)
	return ok
}

// newToken is a JWT only because the runner reads the claims.
func newToken() string {
	claims := jwt.RegisteredClaims{ID: rand.Text(), NotBefore: jwt.NewNumericDate(time.Now()), ExpiresAt: jwt.NewNumericDate(time.Now().Add(24 * time.Hour))}
	return must.Get(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(rand.Text())))
}

func (s *Service) asRunner(handle func(http.ResponseWriter, *http.Request, *runner) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		s.mu.Lock()
		caller := s.tokens[bearer(r)]
		s.mu.Unlock()
		if caller == nil {
			return refusal{http.StatusUnauthorized, "that is no runner's token"}
		}
		return handle(w, r, caller)
	}
}

// describeConnection is all of the older service that a runner still asks for, before it opens its session.
func (*Service) describeConnection(w http.ResponseWriter, _ *http.Request) error {
	const instance = "11111111-1111-4111-8111-111111111111"
	return reply(w, http.StatusOK, object{"instanceId": instance, "locationServiceData": object{
		"defaultAccessMappingMoniker": "public", "lastChangeId": 1,
		"accessMappings":     []object{{"moniker": "public", "displayName": "public", "accessPoint": "https://" + pipelineHost + "/"}},
		"serviceDefinitions": []object{{"serviceType": "LocationService2", "identifier": instance, "locationMappings": []object{}}},
	}})
}
