package setup

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"net/http"
	"net/url"

	"github.com/firebreak-ci/firebreak/internal/config"
)

const style = "body{font:18px/1.5 sans-serif;max-width:36em;margin:3em auto;padding:1em}button{font:inherit}"

var (
	//go:embed page.html
	pageSource   string
	pageTemplate = template.Must(template.New("page").Parse(pageSource))
)

// page is the form, or what the browser is told when it comes back.
type page struct {
	Heading, Text    string
	Action, Manifest string
	InstallURL       string

	status int
	// formTargets is the value of the policy's form-action.
	formTargets string
}

func formPage(c *config.Config, name, action, manifest string) page {
	// Browsers also hold the redirects that follow a form to this list.
	targets := origin(c.GitHub.URL) + " " + origin(c.PublicURL)
	if c.GitHub.URL != config.Default().GitHub.URL {
		targets += " https:" // an enterprise may send the user to sign in elsewhere
	}
	return page{
		Heading: "Register " + name, Action: action, Manifest: manifest, status: http.StatusOK, formTargets: targets,
		Text: "The App may write Checks, and read code, pull requests and merge queues. " + poolRights(c) +
			"If the page that GitHub sends you back to does not open, paste its address into the terminal.",
	}
}

func origin(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return u.Scheme + "://" + u.Host
}

// Style returns the page's only style sheet.
func (page) Style() template.CSS { return style }

// Policy returns the content security policy. It is in the page too, for a copy that no server sends.
func (p page) Policy() string {
	sum := sha256.Sum256([]byte(style))
	return "default-src 'none'; base-uri 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'; form-action " + cmp.Or(p.formTargets, "'none'")
}

func (p page) html() []byte {
	var b bytes.Buffer
	if err := pageTemplate.Execute(&b, p); err != nil {
		panic(err) // only a mistake in page.html can fail
	}
	return b.Bytes()
}

// dataURL returns an address that holds the whole page.
func (p page) dataURL() string {
	return "data:text/html;base64," + base64.StdEncoding.EncodeToString(p.html())
}

func (p page) send(w http.ResponseWriter) {
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", p.Policy()+"; frame-ancestors 'none'")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(p.status)
	_, _ = w.Write(p.html())
}
