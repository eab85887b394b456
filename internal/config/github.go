package config

import (
	"errors"
	"net/url"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/lazy"
)

// Hosted reports whether GitHub itself runs this instance: github.com or a subdomain of ghe.com.
func (g GitHub) Hosted() bool {
	u, err := url.Parse(g.URL)
	return err == nil && hostedName(u) != ""
}

func hostedName(web *url.URL) string {
	switch name := strings.TrimSuffix(strings.ToLower(web.Hostname()), "."); {
	case name == "github.com" || name == "www.github.com":
		return "github.com"
	case strings.HasSuffix(name, ".ghe.com"):
		return name
	default:
		return ""
	}
}

var clientID = lazy.MustCompile(`^[A-Za-z][A-Za-z0-9._-]{2,30}$`)

// parseClientID does not quote what it refuses, which may be the secret from the same page.
func parseClientID(s string) (string, error) {
	if !clientID().MatchString(s) {
		return "", errors.New(`write the Client ID from the App's settings page, which starts with "Iv" and is neither the App ID nor the client secret`)
	}
	return s, nil
}

// apiURL returns where the instance at web has its API. Any that GitHub does not run is an Enterprise Server.
func apiURL(web string) string {
	if u, err := url.Parse(web); err == nil && hostedName(u) != "" {
		return "https://api." + hostedName(u)
	}
	return web + "/api/v3"
}
