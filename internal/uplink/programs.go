package uplink

import (
	"net/url"
	"slices"
	"strings"
)

// Environment returns env for a program that will fetch from the URL to, with the route's proxy in place of any other.
// With no URL, the program is told which names are direct, as nearly as no_proxy can say it.
//
// The password goes in the environment because a command line is open to every user. hide takes it out of what the program says.
func (r Route) Environment(env []string, to string) (_ []string, hide func(string) string, err error) {
	hide = func(s string) string { return s }
	if r.Proxy == nil {
		return env, hide, nil
	}
	env = slices.DeleteFunc(slices.Clone(env), func(variable string) bool {
		name, _, _ := strings.Cut(strings.ToLower(variable), "=")
		return slices.Contains([]string{"http_proxy", "https_proxy", "all_proxy", "no_proxy"}, name)
	})
	if u, err := url.Parse(to); err == nil && r.isDirect(u) {
		return env, hide, nil
	}
	proxy, err := r.Proxy()
	if err != nil {
		return nil, hide, err
	}
	if to == "" {
		names := r.directOnTheWeb()
		if slices.Contains(names, "") {
			return env, hide, nil
		}
		env = append(env, "no_proxy="+strings.Join(names, ","))
	}
	// Without a port, curl would take 1080.
	if proxy.Port() == "" {
		withPort := *proxy
		withPort.Host += map[string]string{"http": ":80", "https": ":443"}[proxy.Scheme]
		proxy = &withPort
	}
	if password, _ := proxy.User.Password(); password != "" {
		escaped := strings.TrimPrefix(url.UserPassword("", password).String(), ":")
		hide = strings.NewReplacer(escaped, "***", password, "***").Replace
	}
	return append(env, "http_proxy="+proxy.String(), "https_proxy="+proxy.String()), hide, nil
}

// directOnTheWeb returns the names and suffixes that are direct on the usual ports. The empty suffix is every name's.
func (r Route) directOnTheWeb() (names []string) {
	for _, rule := range r.Direct {
		if name, port, _ := strings.Cut(rule.String(), ":"); slices.Contains([]string{"", "*", "80", "443"}, port) {
			names = append(names, strings.TrimPrefix(name, "*"))
		}
	}
	return names
}
