package runner

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/preset"
)

const (
	settingsFile    = ".runner"
	credentialsFile = ".credentials"
	// maxConfig is below the kernel's limit on one variable.
	maxConfig = 96 << 10
)

// configuration is a just-in-time one, as the runner gets it.
type configuration struct {
	encoded string
	// hosts are those that it tells the runner to call.
	hosts   policy.Policy
	secrets []string
}

// fields is a JSON object of the runner's, which ignores the case of keys.
type fields map[string]json.RawMessage

func readFields(content []byte) (f fields, ok bool) {
	err := json.Unmarshal(bytes.TrimPrefix(content, []byte("\ufeff")), &f)
	return f, err == nil && f != nil
}

func (f fields) get(key string) json.RawMessage {
	for _, k := range slices.Sorted(maps.Keys(f)) {
		if strings.EqualFold(k, key) {
			return f[k]
		}
	}
	return nil
}

func (f fields) text(key string) (s string) {
	_ = json.Unmarshal(f.get(key), &s) // what is no text names no host, and is no key
	return s
}

func (f fields) set(key, value string) {
	maps.DeleteFunc(f, func(k string, _ json.RawMessage) bool { return strings.EqualFold(k, key) })
	f[key] = json.RawMessage(value)
}

// configure reads what GitHub sent, switches off self-update, and moves the work folder off the overlay. Its errors quote none of it.
func configure(encoded string) (c configuration, err error) {
	var files map[string][]byte
	plain, err := base64.StdEncoding.DecodeString(encoded)
	if len(encoded) > maxConfig || err != nil || json.Unmarshal(plain, &files) != nil {
		return c, errors.New("it is not base64 of a map of files, or is too long")
	}
	settings, ok := readFields(files[settingsFile])
	if !ok {
		return c, errors.New("it has no " + settingsFile + " in JSON")
	}
	credentials, _ := readFields(files[credentialsFile])
	data, _ := readFields(credentials.get("Data"))
	if c.hosts, err = hostsOf(settings, "ServerUrl", "ServerUrlV2"); err != nil {
		return c, err
	}
	more, err := hostsOf(data, "AuthorizationUrl", "AuthorizationUrlV2", "OAuthEndpointUrl")
	if err != nil {
		return c, err
	}
	c.hosts = append(c.hosts, more...)

	settings.set("DisableUpdate", "true")
	settings.set("WorkFolder", `"`+guest.Workspace+`"`)
	if files[settingsFile], err = json.Marshal(settings); err == nil {
		plain, err = json.Marshal(files)
	}
	c.encoded = base64.StdEncoding.EncodeToString(plain)
	c.secrets = append(secretsOf(files), encoded, c.encoded, data.text("Token"))
	return c, err
}

func hostsOf(f fields, keys ...string) (hosts policy.Policy, _ error) {
	for _, key := range keys {
		if f.text(key) == "" {
			continue
		}
		var origin preset.Origin
		u, err := url.Parse(f.text(key))
		if err == nil {
			origin, err = preset.OriginOf(u)
		}
		if err != nil {
			return nil, fmt.Errorf("its %s is not an HTTP URL with a host's name, and a VM reaches hosts only by name", key)
		}
		hosts = append(hosts, policy.Exactly(origin.Host, origin.Port))
	}
	return hosts, nil
}

// secretsOf returns each file that can hold a key, and the parts of those.
func secretsOf(files map[string][]byte) (secrets []string) {
	for name, content := range files {
		if name == settingsFile || name == credentialsFile {
			continue
		}
		secrets = append(secrets, string(content))
		parts, _ := readFields(content)
		for key := range parts {
			secrets = append(secrets, parts.text(key))
		}
	}
	return secrets
}
