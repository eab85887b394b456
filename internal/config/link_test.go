package config

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAWorkerSendsItsTokenInTheClearOnlyOnLoopback(t *testing.T) {
	dir := t.TempDir()
	must.Write(t, dir+"/token", "\ufefffbw_0\r\n")
	must.Write(t, dir+"/two", "a\nb")
	check := func(keys string) error {
		c, err := Parse("firebreak.yml", dir, []byte("worker: {"+keys+"}"))
		if err != nil {
			return err
		}
		return c.Worker.Check()
	}
	for _, url := range []string{"https://a.example.test/", "https://10.0.0.5:8443", "http://127.0.0.1:8080", "http://[::1]:8080", "http://localhost", "unix:///run/s"} {
		must.Do(t, check("token_file: token, control: '"+url+"'"))
	}
	must.Do(t, check("control: 'unix:///run/s'"))
	for keys, want := range map[string]string{
		"control: 'http://a.example.test'":             "use https",
		"control: 'http://10.0.0.5'":                   "use https",
		"control: 'http://localhost.example.test'":     "use https",
		"control: 'https://me:hunter2@a.example.test'": "worker.token_file",
		"control: a.example.test":                      "write a URL",
		"control: 'unix://run/s'":                      "write a URL",
		"control: 'https://a.example.test?x'":          "write a URL",
		"token_file: token":                            "no worker.control",
		"control: 'https://a.example.test'":            "no worker.token_file",
		"control: ['unix:///s', 'unix:///s/']":         "twice",
		"control: 'unix:///s', token_file: two":        "must hold one line",
		"control: 'unix:///s', ca_file: token":         "worker.ca_file",
		"control: 'unix:///s', token: hunter2":         "token_file",
	} {
		err := check(keys)
		must.Fail(t, err, want)
		must.Lack(t, err.Error(), "hunter2")
	}
}
