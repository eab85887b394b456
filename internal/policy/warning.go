package policy

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// These lists are for warnings, and no guard rests on them. A name stands for those below it too.
var (
	// publicResolvers answer DNS over HTTPS or TLS.
	publicResolvers = []string{
		"dns.google", "dns.google.com", "cloudflare-dns.com", "one.one.one.one", "dns.quad9.net", "dns9.quad9.net", "dns10.quad9.net", "dns11.quad9.net",
		"doh.opendns.com", "dns.nextdns.io", "dns.adguard-dns.com", "doh.cleanbrowsing.org", "dns.alidns.com", "doh.pub", "dns.mullvad.net",
		"dns.controld.com", "freedns.controld.com", "doh.dns.sb",
	}
	// sharedHosts adds to the Public Suffix List, which knows only the services that give each customer a name.
	sharedHosts = []string{
		"amazonaws.com", "core.windows.net", "cloudflarestorage.com", "backblazeb2.com", "wasabisys.com", "aliyuncs.com", "digitaloceanspaces.com",
		"b-cdn.net", "akamaized.net", "azureedge.net", "cdn.discordapp.com", "dropbox.com", "dropboxapi.com", "drive.google.com",
		"gist.github.com", "uploads.github.com", "pastebin.com", "paste.rs", "dpaste.com", "transfer.sh", "file.io", "0x0.st", "webhook.site",
	}
)

// Warning says what a rule gives away beyond the obvious, or returns "".
func (r Rule) Warning() string {
	if r.EveryName() {
		return "this allows every public host, so the job can send anything anywhere"
	}
	if name := r.touches(publicResolvers); name != "" {
		return name + " is a public DNS resolver: through it a job can send data to any domain's name server"
	}
	if r.wildcard && !strings.Contains(r.host.name, ".") {
		return "this allows a whole top-level domain, where anyone can register a name"
	}
	if name := r.sharedHost(); name != "" {
		return name + " is shared storage or hosting: anyone with an account there can publish files, and collect what a job sends"
	}
	if r.wildcard {
		return fmt.Sprintf("this wildcard lets the job choose any name under %s, and a name can carry data to its name server; list the hosts if you can", r.host)
	}
	return ""
}

// EveryName reports whether the rule leaves all of the name to the job.
func (r Rule) EveryName() bool { return r.wildcard && r.host == Host{} }

// touches returns the first of the domains that r allows some name of.
func (r Rule) touches(domains []string) string {
	i := slices.IndexFunc(domains, func(domain string) bool {
		return r.coversNames(Rule{host: Host{domain}}) || r.host.name == domain || isBelow(r.host.name, domain)
	})
	if i < 0 {
		return ""
	}
	return domains[i]
}

func isBelow(name, domain string) bool {
	front, ok := strings.CutSuffix(name, domain)
	return ok && strings.HasSuffix(front, ".")
}

func (r Rule) sharedHost() string {
	name := r.host.name
	if r.wildcard {
		name = "x." + name
	}
	// A suffix of one label that is not ICANN's is merely unlisted, as "test" is.
	if suffix, icann := publicsuffix.PublicSuffix(name); !icann && strings.Contains(suffix, ".") {
		return strings.TrimPrefix(suffix, "x.")
	}
	return r.touches(sharedHosts)
}

// Overrides says how much of a plain rule these request rules take away, or returns "".
func (rs Requests) Overrides(plain Rule) (warning string) {
	for _, r := range rs {
		switch both, overlap := plain.intersect(r.Host); {
		case !overlap:
		case both == plain:
			return fmt.Sprintf("this rule allows nothing, because the one with methods or paths for %s overrides it; remove one of the two", r.Host)
		case warning == "":
			warning = fmt.Sprintf("this rule allows nothing on %s, where one with methods or paths overrides it", both)
		}
	}
	return warning
}
