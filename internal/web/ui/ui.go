// Package ui is the pages: one HTML shell, and the scripts and styles that fill it from the JSON API.
//
// The files under static are served as they are written. They hold no data, so anyone may have them.
// A script makes elements only through static/lib/dom.js, which takes every string as text.
package ui

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"time"
)

// Policy is the Content-Security-Policy that the pages run under. With no Trusted Types policy allowed,
// a browser refuses every way of turning a string into markup or code.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

var (
	//go:embed shell.html
	shell []byte
	//go:embed static
	static embed.FS
)

// The machine's own table of types is not asked: a browser runs no module that is served as anything else.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Page serves the shell, which is the same for every page.
var Page http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	serve(w, r, "shell.html", shell)
})

// Static serves the paths under /static/. It needs the whole path.
var Static http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	content, err := fs.ReadFile(static, path.Join(".", r.URL.Path))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	serve(w, r, r.URL.Path, content)
})

// serve lets a browser keep a file, but has it ask each time, so that an upgrade never mixes old modules with new.
func serve(w http.ResponseWriter, r *http.Request, name string, content []byte) {
	sum := sha256.Sum256(content)
	h := w.Header()
	h.Set("Content-Type", contentTypes[path.Ext(name)])
	h.Set("Content-Security-Policy", Policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-cache")
	h.Set("ETag", fmt.Sprintf(`"%x"`, sum[:12]))
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
}
