package policy

import (
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/event"
)

func rules(t rapid.TB, texts ...string) Policy {
	t.Helper()
	var p Policy
	for _, s := range texts {
		r, err := ParseRule(s)
		if err != nil {
			t.Fatal(err)
		}
		p = append(p, r)
	}
	return p
}

func TestConnect(t *testing.T) {
	p := rules(t, "Allowed.TEST.", "*.cdn.test", "db.test:5432", "any.test:*", "bücher.test")
	for _, c := range []struct {
		host string
		port uint16
		want event.Reason
	}{
		{"allowed.test", 443, event.ReasonRule},
		{"ALLOWED.test.", 80, event.ReasonRule},
		{"allowed.test", 22, event.ReasonPort},
		{"allowed.test", 0, event.ReasonPort},
		{"notallowed.test", 443, event.ReasonNoRule},
		{"allowed.test.other.test", 443, event.ReasonNoRule},
		{"sub.allowed.test", 443, event.ReasonNoRule},
		{"a.b.cdn.test", 443, event.ReasonRule},
		{"cdn.test", 443, event.ReasonNoRule},
		{"evilcdn.test", 443, event.ReasonNoRule},
		{"db.test", 5432, event.ReasonRule},
		{"db.test", 443, event.ReasonPort},
		{"any.test", 9, event.ReasonRule},
		{"xn--bcher-kva.test", 443, event.ReasonRule},
	} {
		host, err := ParseHost(c.host)
		if err != nil {
			t.Fatal(err)
		}
		if got := p.Connect(host, c.port).Reason; got != c.want {
			t.Errorf("%s:%d: %s, want %s", c.host, c.port, got, c.want)
		}
		if Policy(nil).Connect(host, c.port).Allowed() || (Policy{{}}).Lookup(host).Allowed() {
			t.Errorf("an empty policy or rule allows %s", c.host)
		}
	}
}

func TestBadRulesNameTheFix(t *testing.T) {
	for rule, want := range map[string]string{
		"https://a.test/x": "write only the host: a.test",
		"a.test/path":      "write only the host: a.test",
		"10.0.0.1":         "by name only",
		"10.0.0.1:80":      "by name only",
		"10.0.0.0/8":       "by name only",
		"[::1]:443":        "by name only",
		"0x7f000001":       "by name only",
		"a*.test":          "stands alone",
		".a.test":          `"*.a.test"`,
		"a.test, b.test":   "its own rule",
		"a.test:0":         "1 to 65535",
		"a.test:https":     "1 to 65535",
		"":                 "empty part",
	} {
		if _, err := ParseRule(rule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseRule(%q) = %v, want %q", rule, err, want)
		}
	}
}

func TestUnderAllowsExactlyWhatBothDo(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) string {
		name := rapid.SampledFrom([]string{"*", "*.test", "*.a.test", "a.test", "x.a.test", "*.x.a.test", "b.test"}).Draw(t, "name")
		return name + rapid.SampledFrom([]string{"", ":80", ":443", ":22", ":*"}).Draw(t, "port")
	})
	rapid.Check(t, func(t *rapid.T) {
		asked := rules(t, rapid.SliceOfN(rule, 0, 3).Draw(t, "asked")...)
		ceiling := rules(t, rapid.SliceOfN(rule, 0, 3).Draw(t, "ceiling")...)
		granted, _ := asked.Under(ceiling)
		for _, name := range []string{"a.test", "x.a.test", "y.x.a.test", "b.test", "other.example"} {
			for _, port := range []uint16{22, 80, 443, 8443} {
				h := Host{name}
				want := asked.Connect(h, port).Allowed() && ceiling.Connect(h, port).Allowed()
				if got := granted.Connect(h, port).Allowed(); got != want {
					t.Fatalf("%v allows %s:%d = %v, want %v", granted, name, port, got, want)
				}
			}
		}
	})
}

func TestA6WarnsOfPublicResolvers(t *testing.T) {
	for rule, warns := range map[string]bool{"dns.google": true, "*.quad9.net": true, "*": true, "*.com": true, "api.example.test": false} {
		if got := rules(t, rule)[0].Warning(); (got != "") != warns {
			t.Errorf("%s: warning %q", rule, got)
		}
	}
}

func TestA10Classifier(t *testing.T) {
	own := []netip.Addr{netip.MustParseAddr("::ffff:11.0.0.7")}
	refused := "0.0.0.0 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 168.63.129.16 169.254.169.254 " +
		"172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 198.19.255.255 224.0.0.1 255.255.255.255 11.0.0.7 " +
		":: ::1 ::ffff:10.0.0.1 ::ffff:169.254.169.254 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 fd00:ec2::254 " +
		"fe80::1 fe80::1%eth0 2600::1%eth0 ff02::1"
	public := "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 198.20.0.0 223.255.255.255 ::ffff:11.0.0.1 2600::1"
	for list, want := range map[string]bool{refused: false, public: true} {
		for s := range strings.FieldsSeq(list) {
			if got := Public(netip.MustParseAddr(s), own); got != want {
				t.Errorf("Public(%s) = %v", s, got)
			}
		}
	}
	if Public(netip.Addr{}, nil) {
		t.Error("the zero address is public")
	}
}

func FuzzA2ParseHost(f *testing.F) {
	for _, s := range []string{"Example.TEST.", "a.test\x00.b.test", "a..test", "a.test..", "\u212a.test", "[::1]", "1.2.3", "*.bücher.test:8443", "a%2e.test", "*:*"} {
		f.Add(s)
	}
	alphabet := regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_][a-z0-9_-]*)*$`)
	f.Fuzz(func(t *testing.T, s string) {
		if r, err := ParseRule(s); err == nil {
			if again, err := ParseRule(r.String()); err != nil || again != r {
				t.Fatalf("rule %q prints as %q, which reads as %v, %v", s, r, again, err)
			}
		}
		h, err := ParseHost(s)
		if err != nil {
			return
		}
		if again, err := ParseHost(h.String()); err != nil || again != h || !alphabet.MatchString(h.String()) {
			t.Fatalf("%q gave %q, which reads as %q, %v", s, h, again, err)
		}
		if in := strings.TrimSuffix(s, "."); len(in) != len(h.String()) || !strings.EqualFold(in, h.String()) {
			t.Fatalf("%q was repaired to %q", s, h)
		}
	})
}
