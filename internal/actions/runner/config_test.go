package runner

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const key = "cHJpdmF0ZS1leHBvbmVudA=="

func encode(settings, credentials string) string {
	files := map[string][]byte{settingsFile: []byte(settings), credentialsFile: []byte(credentials), ".credentials_rsaparams": []byte(`{"d":"` + key + `","exponent":"AQAB"}`)}
	return base64.StdEncoding.EncodeToString(must.Get(json.Marshal(files)))
}

func decode(encoded string) (files map[string][]byte) {
	_ = json.Unmarshal(must.Get(base64.StdEncoding.DecodeString(encoded)), &files)
	return files
}

func TestAConfigurationNamesItsHostsAndLosesSelfUpdate(t *testing.T) {
	given := encode(
		"\ufeff"+`{"AgentId":9007199254740993,"disableUpdate":"False","workFolder":"_work","serverUrl":"https://Pipelines.example.test/a/",`+"\r\n"+
			`"ServerUrlV2":"https://broker.example.test:8443","GitHubUrl":"https://other.example.test"}`,
		`{"scheme":"OAuth","data":{"authorizationUrl":"http://token.example.test/x"}}`)
	c := must.Get(configure(given))
	must.Equal(t, "hosts", c.hosts.String(), "pipelines.example.test:443, broker.example.test:8443, token.example.test:80")
	before, after := decode(given), decode(c.encoded)
	must.Contain(t, string(after[settingsFile]), `"AgentId":9007199254740993`, `"DisableUpdate":true`, `"WorkFolder":"/workspace"`)
	must.Lack(t, string(after[settingsFile]), "False", "_work")
	for _, name := range []string{credentialsFile, ".credentials_rsaparams"} {
		must.Equal(t, name, string(after[name]), string(before[name]))
	}
	for _, secret := range []string{given, c.encoded, key, string(before[".credentials_rsaparams"])} {
		must.Equal(t, "what masking leaves", strings.Trim(mask.New(c.secrets...).String(secret), "*"), "")
	}
}

func TestABadConfigurationIsRefusedAndNotQuoted(t *testing.T) {
	for given, want := range map[string]string{
		"": "not base64", "?" + key: "not base64", key: "not base64", encode(strings.Repeat(" ", maxConfig)+"{}", ""): "too long",
		encode("null", ""): "no .runner", encode(key, ""): "no .runner",
		encode(`{"ServerUrl":"https://192.0.2.1/`+key+`"}`, ""):              "ServerUrl is not",
		encode(`{"ServerUrl":"https://*.example.test/"}`, ""):                "ServerUrl is not",
		encode("{}", `{"Data":{"AuthorizationUrl":"ftp://a.test/`+key+`"}}`): "AuthorizationUrl is not",
	} {
		_, err := configure(given)
		must.Fail(t, err, want)
		must.Lack(t, err.Error(), key)
	}
}

func FuzzConfigure(f *testing.F) {
	f.Add(`{"ServerUrl":"https://a.test","DISABLEUPDATE":0}`, `{"Data":{"AuthorizationUrl":"https://b.test:1"}}`)
	f.Add(`{"ServerUrl":["https://*"]}`, `{"Data":7}`)
	f.Fuzz(func(t *testing.T, settings, credentials string) {
		c, err := configure(encode(settings, credentials))
		if err != nil {
			return
		}
		must.Lack(t, c.hosts.String(), "*")
		got, _ := readFields(decode(c.encoded)[settingsFile])
		must.Equal(t, "self-update is off", string(got.get("disableupdate")), "true")
	})
}
