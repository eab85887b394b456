package config

import (
	"net/url"
	"strings"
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

// apiURL returns where the instance at web has its API. Any that GitHub does not run is an Enterprise Server.
func apiURL(web string) string {
	if u, err := url.Parse(web); err == nil && hostedName(u) != "" {
		return "https://api." + hostedName(u)
	}
	return web + "/api/v3"
}
