package setup

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"unicode"

	"github.com/firebreak-ci/firebreak/internal/policy"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// copyProxy writes this process's proxy into a configuration that has none, since a service is started without the variables.
func (s *session) copyProxy(d *draft) {
	proxy := cmp.Or(os.Getenv("https_proxy"), os.Getenv("HTTPS_PROXY"))
	direct, skipped := noProxyRules(cmp.Or(os.Getenv("no_proxy"), os.Getenv("NO_PROXY")))
	if proxy == "" || d.config.Egress.Proxy != nil || slices.Contains(direct, "*") {
		return
	}
	settings := []setting{{key: "egress.proxy", value: quoted(proxy)}}
	if direct != nil {
		settings = append(settings, setting{key: "egress.no_proxy", value: quotedList(direct)})
	}
	if checkText(proxy) != nil {
		s.say("Warning: https_proxy is not plain text, so it is not copied; set egress.proxy.")
	} else if err := d.set(settings...); err != nil {
		s.say("Warning: https_proxy is not copied, so jobs will not use it until you set it: %v.", err)
	} else if skipped != nil {
		s.say("Warning: egress.no_proxy takes only names, so these are left out of it: %s.", text.Line(strings.Join(skipped, ", ")))
	}
}

// noProxyRules reads no_proxy as curl does: a name stands for those under it too, on any port unless it has one.
func noProxyRules(variable string) (rules, skipped []string) {
	for entry := range strings.FieldsFuncSeq(variable, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if entry == "*" {
			return []string{"*"}, nil
		} else if slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, entry) { // never proxied
			continue
		}
		name := strings.TrimPrefix(strings.TrimPrefix(entry, "*"), ".")
		if !strings.Contains(name, ":") {
			name += ":*"
		}
		rule, err := policy.ParseRule(name)
		if err != nil || rule.Wildcard() {
			skipped = append(skipped, entry)
		} else if !slices.Contains(rules, rule.String()) {
			rules = append(rules, rule.String(), "*."+rule.String())
		}
	}
	return rules, skipped
}
