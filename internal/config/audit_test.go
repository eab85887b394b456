package config

import (
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/firebreak-ci/firebreak/internal/rig/authority"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/units"
)

func TestAges(t *testing.T) {
	for keys, want := range map[string]string{
		"":                                    "400d 400d 400d",
		"events: 30 Days":                     "30d 30d 30d",
		"logs: 12w, events: 2y":               "730d 84d 730d",
		"events: Forever, artifacts: 36h":     "forever forever 36h",
		"events: forever, logs: 1.5 years":    "forever 13140h forever",
		"events: \"7\u00a0d\", logs: 1 week ": "7d 7d 7d",
	} {
		r := must.Get(load(t, "audit: {retention: {"+keys+"}}")).Audit.Retention
		must.Equal(t, keys, fmt.Sprint(r.Events, r.Logs, r.Artifacts), want)
	}
}

func FuzzAge(f *testing.F) {
	for _, seed := range []string{"400d", "forever", "0d", "999999y", "1.5h", "6m"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		if age, err := parseAge(typed); err == nil && age != Forever && (age < Age(time.Hour) || age > 36500*Day) {
			t.Errorf("%q reads as %d", typed, age)
		}
	})
}

func TestRetentionActsBeforeJobsAreRefused(t *testing.T) {
	c := must.Get(load(t, "{jobs: {defaults: {disk: 50GiB}}, limits: {free_disk: 10GiB}}"))
	must.Equal(t, "room for a job", c.RoomForAJob(), 60*units.GiB+c.Limits.RecordSize())
	must.Equal(t, "the aim", c.KeepFree(), 64*units.GiB+2*c.Limits.RecordSize())
}

func TestAuditMistakes(t *testing.T) {
	const https = "url: 'https://siem.example.test', "
	for text, want := range map[string]string{
		"retention: {events: 400}":                            "write it like 36h",
		"retention: {events: 6m}":                             "is not an age",
		"retention: {events: 0d}":                             "for no limit, write forever",
		"retention: {events: }":                               "is not an age",
		"retention: {logs: 2y}":                               "raise audit.retention.events",
		"retention: {artifacts: forever}":                     "after 400d",
		"findings: {full_cpu: 20}":                            "has no unit",
		"siem: {url: 'https://siem.example.test'}":            "each destination has a name",
		"siem: {a/b: {" + https + "}}":                        "rename it",
		"siem: {a: {kinds: seal}}":                            "has no url",
		"siem: {a: {url: 'siem.example.test:514'}}":           "write a URL like",
		"siem: {a: {url: 'tls://siem.example.test/path'}}":    "write a URL like",
		"siem: {a: {url: 'tls://siem.example.test:70000'}}":   "from 1 to 65535",
		"siem: {a: {url: 'udp://127.0.0.1:514'}}":             "UDP loses lines",
		"siem: {a: {url: 'http://siem.example.test'}}":        "allow_plaintext",
		"siem: {a: {url: 'http://localhost.example.test'}}":   "allow_plaintext",
		"siem: {a: {url: 'tcp://192.0.2.1'}}":                 "allow_plaintext",
		"siem: {a: {url: 'tcp://[::1]', ca_file: ca}}":        "need TLS",
		"siem: {a: {url: 'tls://a.test', secret_file: s}}":    "no place for a secret",
		"siem: {a: {" + https + "kinds: []}}":                 "nothing would be sent",
		"siem: {a: {" + https + "kinds: [alerts]}}":           "no kind of line",
		"siem: {a: {" + https + "from: today}}":               "start or now",
		"siem: {a: {" + https + "cert_file: c}}":              "go together",
		"siem: {a: {" + https + "header: X-Key}}":             "add secret_file",
		"siem: {a: {" + https + "max_line: 2MiB}}":            "raise batch to 2MiB",
		"siem: {a: {" + https + "batch: 1GiB}}":               "64MiB or less",
		"siem: {a: {" + https + "token: hunter2}}":            "secret_file",
		"siem: {a: {url: 'https://me:hunter2@example.test'}}": "leave the user and password out",
		"siem: {a: {url: 'http://example.test/?k=hunter2'}}":  "allow_plaintext",
	} {
		_, err := load(t, "audit: {"+text+"}")
		must.Fail(t, err, want)
		must.Lack(t, fmt.Sprint(err), "hunter2")
	}
}

func TestDestinations(t *testing.T) {
	for keys, want := range map[string]string{
		"url: 'HTTPS://siem.example.test/in?key=1'":              "https://siem.example.test [] 256KiB",
		"url: 'http://localhost:8080', batch: 8KiB":              "http://localhost:8080 [] 8KiB",
		"url: 'tls://siem.example.test/', kinds: Findings":       "tls://siem.example.test:6514 [finding] 7.8KiB",
		"url: 'tcp://siem.example.test', allow_plaintext: yes":   "tcp://siem.example.test:514 [] 7.8KiB",
		"url: 'unix:///dev/log', kinds: [seal], max_line: 64KiB": "unix:///dev/log [seal] 64KiB",
	} {
		d := must.Get(load(t, "audit: {siem: {a: {"+keys+"}}}")).Audit.SIEM[0]
		must.Equal(t, keys, fmt.Sprint(d.Address(), " ", d.Kinds, d.MaxLine), want)
	}
}

func TestDestinationsFilesAsEditorsSaveThem(t *testing.T) {
	destination := func(keys string) Destination {
		return must.Get(load(t, "audit: {siem: {a: {url: 'https://siem.example.test', "+keys+"}}}")).Audit.SIEM[0]
	}
	for keys, want := range map[string]string{
		"":                  "Authorization: Bearer s3cret",
		"scheme: Splunk":    "Authorization: Splunk s3cret",
		"header: x-api-key": "X-Api-Key: s3cret",
		"user: me":          "Authorization: Basic bWU6czNjcmV0",
	} {
		d := destination("secret_file: secret, " + keys)
		must.Write(t, d.SecretFile, "\ufeffs3cret\r\n")
		must.Equal(t, keys, d.Header+": "+must.Get(d.HeaderValue()), want)
	}
	d := destination("secret_file: secret, ca_file: ca, cert_file: cert, key_file: key")
	must.Write(t, d.SecretFile, "s3cret\nX-Other: 1\n")
	err := Destinations{d}.CheckFiles()
	must.Contain(t, fmt.Sprint(err), "audit.siem.a.secret_file", "on one line", "audit.siem.a.ca_file", "audit.siem.a.cert_file")
	must.Lack(t, fmt.Sprint(err), "s3cret")
	certificate, key := authority.SelfSigned("a.example.test", time.Hour)
	for path, content := range map[string]string{d.SecretFile: "s", d.CAFile: certificate, d.CertFile: certificate, d.KeyFile: key} {
		must.Write(t, path, "\ufeff"+content)
	}
	must.Do(t, Destinations{d}.CheckFiles())
}

func TestKeepingPageIsTrue(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(must.Get(os.ReadFile("../../docs/audit-keeping.md"))), -1)
	must.Equal(t, "it has examples", len(examples) > 2, true)
	for _, example := range examples {
		_, err := load(t, example[1])
		must.Do(t, err)
	}
}
