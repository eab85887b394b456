package registries

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb"
	"golang.org/x/mod/sumdb/dirhash"
	"golang.org/x/mod/sumdb/note"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

// Module has a capital, which the protocol encodes.
const Module = "example.test/Acme/greeting"

func (s *Server) addGo() {
	const at, database = Go + "/example.test/!acme/greeting/@v/", "sums.example.test"
	mod, inZip := "module "+Module+"\n", Module+"@v"+Version
	module := files{inZip + "/go.mod": mod, inZip + "/greeting.go": "package greeting // hello from go\n"}
	s.serve(at+"list", "text/plain", []byte("v"+Version+"\n"))
	s.serve(at+"v"+Version+".info", "application/json", fmt.Appendf(nil, `{"Version": "v%s"}`, Version))
	s.serve(at+"v"+Version+".mod", "text/plain", []byte(mod))
	s.redirect(at+"v"+Version+".zip", s.store("/go/module.zip", module.zip()))
	s.accept("PUT "+at+"{file}", nil)

	signer, verifier, err := note.GenerateKey(rand.Reader, database)
	must.Do(s.t, err)
	s.ChecksumKey = verifier
	sums := sumdb.NewServer(sumdb.NewTestServer(signer, func(path, version string) ([]byte, error) {
		return fmt.Appendf(nil, "%[1]s %[2]s %[3]s\n%[1]s %[2]s/go.mod %[4]s\n", path, version, module.goSum(), files{"go.mod": mod}.goSum()), nil
	}))
	s.serve(Go+"/sumdb/"+database+"/supported", "text/plain", nil)
	s.mux.Handle("GET "+Go+"/sumdb/"+database+"/", http.StripPrefix("/sumdb/"+database, sums))
}

func (f files) goSum() string {
	return must.Get(dirhash.Hash1(slices.Collect(maps.Keys(f)), func(name string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(f[name])), nil
	}))
}

func (s *Server) addNPM() {
	const manifest = `"name": "@acme/greeting", "version": "` + Version + `"`
	tarball := files{"package/package.json": "{" + manifest + "}", "package/index.js": "// hello from npm\n"}.tarGzip()
	sum := sha512.Sum512(tarball)
	s.serve(NPM+"/@acme%2fgreeting", "application/json", fmt.Appendf(nil,
		`{"name": "@acme/greeting", "dist-tags": {"latest": %q}, "versions": {%[1]q: {%s, "dist": {"tarball": %q, "integrity": "sha512-%s"}}}}`,
		Version, manifest, s.store("/npm/greeting.tgz", tarball), base64.StdEncoding.EncodeToString(sum[:])))
	s.accept("PUT "+NPM+"/{name}", nil)
}

// Wheel returns the file name and content of a Python package.
func Wheel(project string) (name string, content []byte) {
	info := project + "-" + Version + ".dist-info/"
	return project + "-" + Version + "-py3-none-any.whl", files{
		project + ".py":   "# hello from pip\n",
		info + "METADATA": "Metadata-Version: 2.1\nName: " + project + "\nVersion: " + Version + "\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		info + "RECORD":   "",
	}.zip()
}

func (s *Server) addPip() {
	name, wheel := Wheel("greeting")
	s.serve(Pip+"/simple/greeting/", "text/html",
		fmt.Appendf(nil, `<!DOCTYPE html><a href="%s#sha256=%x">%s</a>`, s.store("/pip/"+name, wheel), sha256.Sum256(wheel), name))
	s.accept("POST "+Pip+"/legacy/", nil)
}

func (s *Server) addCargo() {
	const folder = "greeting-" + Version
	crate := files{
		folder + "/Cargo.toml": "[package]\nname = \"greeting\"\nversion = \"" + Version + "\"\n", folder + "/src/lib.rs": "// hello from cargo\n",
	}.tarGzip()
	s.store("/crates/greeting/"+Version+"/download", crate)
	s.serve(Cargo+"/index/config.json", "application/json", []byte(`{"dl": "https://`+Storage+`/crates", "api": "https://`+Cargo+`"}`))
	s.serve(Cargo+"/index/gr/ee/greeting", "text/plain", fmt.Appendf(nil,
		`{"name": "greeting", "vers": %q, "deps": [], "cksum": "%x", "features": {}, "yanked": false}`+"\n", Version, sha256.Sum256(crate)))
	s.accept("PUT "+Cargo+"/api/v1/crates/new", nil)
}

// addApt has two archives, /main and /security, with any suite and no signature. Only the first has a package.
func (s *Server) addApt() {
	const control = "Package: greeting\nVersion: " + Version + "\nArchitecture: all\nMaintainer: test@example.test\nDescription: a greeting\n"
	const file = "pool/main/g/greeting/greeting_" + Version + "_all.deb"
	deb := []byte("!<arch>\n")
	for _, member := range []struct {
		name    string
		content []byte
	}{
		{"debian-binary", []byte("2.0\n")},
		{"control.tar.gz", files{"./control": control}.tarGzip()},
		{"data.tar.gz", files{"./opt/greeting": "hello from apt\n"}.tarGzip()},
	} {
		deb = fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8s%-10d`\n%s", member.name, 0, 0, 0, "100644", len(member.content), member.content)
		deb = append(deb, "\n"[:len(deb)%2]...)
	}
	s.redirect(Apt+"/main/"+file, s.store("/apt/greeting.deb", deb))

	const index = "main/binary-" + runtime.GOARCH + "/Packages"
	for archive, packages := range map[string][]byte{
		"main": fmt.Appendf(nil, "%sFilename: %s\nSize: %d\nSHA256: %x\n", control, file, len(deb), sha256.Sum256(deb)), "security": nil,
	} {
		s.serve(Apt+"/"+archive+"/dists/{suite}/"+index, "text/plain", packages)
		s.serve(Apt+"/"+archive+"/dists/{suite}/Release", "text/plain", fmt.Appendf(nil,
			"Date: Tue, 14 Nov 2023 22:13:20 UTC\nComponents: main\nArchitectures: %s\nSHA256:\n %x %d %s\n", runtime.GOARCH, sha256.Sum256(packages), len(packages), index))
	}
	s.accept("PUT "+Apt+"/main/pool/", nil)
}
