package starter

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/clients"
	"github.com/firebreak-ci/firebreak/internal/policy"
)

const maxHosts = 64

// parseAddress reads a URL as lock files write them, with perhaps "git+" or "sparse+" in front.
func parseAddress(address string) (*url.URL, policy.Rule, bool) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil {
		return &url.URL{}, policy.Rule{}, false
	}
	host, err := policy.ParseTypedHost(u.Hostname())
	port, _ := strconv.ParseUint(u.Port(), 10, 16)
	scheme := u.Scheme[strings.IndexByte(u.Scheme, '+')+1:]
	local := strings.HasSuffix("."+u.Hostname(), ".localhost")
	return u, policy.RuleFor(host, uint16(port)), err == nil && !local && (scheme == "http" || scheme == "https")
}

// allow adds a rule for the host of each address.
func (j *Job) allow(addresses ...string) {
	for _, address := range addresses {
		u, rule, ok := parseAddress(address)
		switch {
		case u.Host == "" || slices.Contains(j.Egress, rule):
		case !ok:
			j.note("No rule was written for %s://%s. A job fetches by public name over HTTP or HTTPS, with no keys.", u.Scheme, u.Host)
		case len(j.Egress) == maxHosts:
			j.note("Only the first %d hosts were written.", maxHosts)
		default:
			j.Egress = append(j.Egress, rule)
		}
	}
}

// carry allows a registry from the user's settings, and returns its address without credentials.
// It returns "" for one that a job could not use.
func (j *Job) carry(address string) string {
	u, _, ok := parseAddress(address)
	switch {
	case !ok:
		j.note("One of your registries is not a named HTTP or HTTPS host, which a job cannot reach, so it was left out.")
		return ""
	case clients.HoldsToken(u):
		j.note("The address of your registry at %s seems to hold a token, so it was left out. Anyone who opens a pull request can read what a job has.", u.Host)
		return ""
	case u.User != nil || u.RawQuery != "":
		j.note("Your credentials for %s were left out. Anyone who opens a pull request can read what a job has, so the registry must allow reading without them.", u.Host)
	}
	j.allow(address)
	j.note("If %s has a private address, the operator must permit it with egress.resolve.", u.Hostname())
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

// useRegistry allows the client's registry. One that is not its default is also put in the variable.
// It returns the address that the job will use, or "".
func (j *Job) useRegistry(client, variable, configured, standard string) string {
	if configured != "" && strings.TrimRight(configured, "/") != strings.TrimRight(standard, "/") {
		if address := j.carry(configured); address != "" {
			j.setenv(variable, address)
			return address
		}
	}
	if _, _, ok := parseAddress(standard); !ok {
		j.unknown("the registry's address, because " + client + " is not installed here or did not say")
		return ""
	}
	j.allow(standard)
	return standard
}

func (j *Job) unknown(what string) { j.note("Could not learn %s, so egress.allow lacks it.", what) }
