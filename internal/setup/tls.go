package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/acme"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/daemon"
)

// tlsMode is who has the certificate.
type tlsMode string

const (
	byACME  tlsMode = "acme"
	byFiles tlsMode = "files"
	byProxy tlsMode = "proxy"
)

// impliedMode is what the other flags say of TLS.
func (a Answers) impliedMode() (tlsMode, error) {
	files, acme := a.CertFile+a.KeyFile != "", a.AcceptTerms || a.ACMEEmail+a.ACMEDirectory != ""
	mode := tlsMode(strings.ToLower(a.TLS))
	if files {
		mode = cmp.Or(mode, byFiles)
	} else if acme {
		mode = cmp.Or(mode, byACME)
	}
	if (files && mode != byFiles) || (acme && mode != byACME) {
		return "", errors.New("--cert-file and --key-file go only with --tls files, and the --acme flags only with --tls acme")
	}
	return mode, nil
}

func (s *session) askTLS(ctx context.Context, d *draft) error {
	mode, err := s.impliedMode()
	if err != nil {
		return err
	}
	old, fallback := d.config.TLS, byProxy
	switch {
	case old.CertFile != "":
		fallback = byFiles
	case old.ACME != nil || (s.Ask && strings.HasPrefix(d.config.PublicURL, "https:")):
		fallback = byACME
	}
	err = s.settle(ctx, question{
		flag: "tls", given: string(mode), fallback: string(fallback),
		text: "TLS: acme (get a free certificate, on port 443), files (you have one) or proxy (something in front does it)",
		take: func(answer string) error {
			switch mode = tlsMode(strings.ToLower(answer)); mode {
			case byACME:
				return d.set(setting{key: "tls.cert_file"}, setting{key: "tls.key_file"})
			case byFiles:
				return d.set(setting{key: "tls.acme"})
			case byProxy:
				return d.set(setting{key: "tls"})
			}
			return fmt.Errorf("%q is no way to do TLS; write acme, files or proxy", answer)
		},
	})
	switch {
	case err != nil:
	case mode == byFiles:
		err = s.askFiles(ctx, d)
	case mode == byACME:
		err = s.askACME(ctx, d)
	}
	if err := cmp.Or(err, d.config.CheckTLS()); err != nil {
		return err
	}
	listen := question{flag: "listen", given: s.Listen, text: "The address to listen on", fallback: d.config.Listen, take: d.takeText("listen")}
	if mode == byProxy {
		listen.text += ", which the proxy forwards to"
	} else if u, err := url.Parse(d.config.PublicURL); err == nil && d.config.Listen == config.Default().Listen {
		listen.fallback = ":" + cmp.Or(u.Port(), "443")
	}
	return s.settle(ctx, listen)
}

func (s *session) askFiles(ctx context.Context, d *draft) error {
	file := func(key string) func(string) error {
		return func(answer string) error { return cmp.Or(d.takePath(key)(answer), checkReadable(answer)) }
	}
	err := s.settle(ctx,
		question{flag: "cert-file", given: s.CertFile, text: "The certificate's file, with its chain", fallback: d.config.TLS.CertFile, take: file("tls.cert_file")},
		question{flag: "key-file", given: s.KeyFile, text: "Its key's file", fallback: d.config.TLS.KeyFile, take: file("tls.key_file")})
	if err == nil {
		_, err = daemon.Certificate(d.config)
	}
	return err
}

func checkReadable(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return f.Close()
}

func (s *session) askACME(ctx context.Context, d *draft) error {
	old := *cmp.Or(d.config.TLS.ACME, &config.ACME{})
	err := s.settle(ctx,
		question{flag: "acme-directory", given: s.ACMEDirectory, optional: true, take: d.takeText("tls.acme.directory")},
		question{flag: "acme-email", given: s.ACMEEmail, text: "An e-mail address for the certificate authority (optional)", fallback: old.Email, optional: true, take: d.takeText("tls.acme.email")})
	if err != nil {
		return err
	}
	settings := *cmp.Or(d.config.TLS.ACME, &config.ACME{})
	// Terms accepted from one authority say nothing of another's.
	accepted := s.AcceptTerms || (old.AcceptTerms && old.Directory == settings.Directory)
	if !accepted {
		client, err := daemon.ACMEClient(settings, d.config.Egress.Uplink())
		if err != nil {
			return err
		}
		terms := termsOf(ctx, client)
		if s.Ask {
			accepted, err = s.confirm(ctx, "Do you accept "+terms+"?")
		}
		if !accepted {
			return cmp.Or(err, fmt.Errorf("there is no certificate without accepting %s; read them and pass --acme-accept-terms, or choose another --tls", terms))
		}
	}
	return d.set(setting{key: "tls.acme.accept_terms", value: bare("true")})
}

func termsOf(ctx context.Context, client *acme.Client) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if directory, err := client.Discover(ctx); err == nil && directory.Terms != "" {
		return "the certificate authority's terms at " + directory.Terms
	}
	return "the terms of the certificate authority at " + client.DirectoryURL
}
