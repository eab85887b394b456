package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Web says who may see the pages and use the API.
type Web struct {
	// Public lets anyone read the page and log of a public job.
	Public bool
	// Operators may do everything. Auditors may read everything.
	Operators, Auditors Accounts
	// MaxStreams bounds the live streams of all visitors together, and MaxStreamsPerCaller those of one account, token or address.
	MaxStreams, MaxStreamsPerCaller int
	// TrustedProxies are believed when they say in X-Forwarded-For whom a request is from.
	TrustedProxies []netip.Prefix
}

// Accounts are numeric ids on GitHub.
type Accounts []int64

func defaultWeb() Web { return Web{Public: true, MaxStreams: 512, MaxStreamsPerCaller: 16} }

func (w *Web) read(v value) {
	v.Fields(fields{
		"public":                 func(v value) { w.Public = v.Bool() },
		"operators":              list(&w.Operators, parseAccount),
		"auditors":               list(&w.Auditors, parseAccount),
		"max_streams":            count(&w.MaxStreams),
		"max_streams_per_caller": count(&w.MaxStreamsPerCaller),
		"trusted_proxies":        list(&w.TrustedProxies, parseProxyRange),
	}, nil)
	for _, id := range w.Auditors {
		if id != 0 && slices.Contains(w.Operators, id) {
			v.Fail(fmt.Sprintf("the account %d is both an operator and an auditor, who may change nothing; keep it in one list", id))
		}
	}
}

// parseAccount reads "ID" or "login#ID". The login is a note for whoever reads the file.
func parseAccount(s string) (int64, error) {
	digits := strings.TrimSpace(s[strings.LastIndexByte(s, '#')+1:])
	if id, err := strconv.ParseInt(digits, 10, 64); err == nil && id > 0 {
		return id, nil
	}
	login, _, _ := strings.Cut(strings.TrimPrefix(s, "@"), "#")
	return 0, fmt.Errorf("%q has no numeric id, and a login can change hands; write \"%s#ID\", with the id that `gh api users/%[2]s --jq .id` prints", s, login)
}

func parseProxyRange(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		addr = addr.Unmap()
		return addr.Prefix(addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return prefix, fmt.Errorf("%q is not an IP address or a range; write one like 127.0.0.1 or 10.0.0.0/24", s)
	} else if prefix.Bits() == 0 {
		return prefix, fmt.Errorf("%s would let every visitor claim any address; name your proxy's own", s)
	}
	return prefix.Masked(), nil
}

// ParseLifetime reads how long a token works. It returns 0 for "never".
func ParseLifetime(s string) (time.Duration, error) {
	if strings.EqualFold(strings.TrimSpace(s), "never") {
		return 0, nil
	} else if d, err := units.ParseDuration(s); err == nil {
		return d, nil
	} else if age, err := parseAge(s); err == nil && age != Forever {
		return time.Duration(age), nil
	}
	return 0, fmt.Errorf("%q is not a length of time; write it like 30m, 12h or 90d, or write never", s)
}
