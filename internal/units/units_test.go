package units

import (
	"strings"
	"testing"
	"time"
)

func TestSizeSpellings(t *testing.T) {
	for _, s := range []string{"2GiB", "2 GiB", "2G", "2g", "2GB", "2Gi", "2048MiB", " 2.0 gb ", "2\u00a0GiB"} {
		if got, err := ParseSize(s); err != nil || got != 2*GiB {
			t.Errorf("ParseSize(%q) = %v, %v", s, got, err)
		}
	}
	for s, want := range map[string]string{
		"2048": "no unit", "1,5G": "not a size", "-1G": "not a size", "": "not a size",
		"99999999999T": "too large", "2 gigs": "not a size",
	} {
		if _, err := ParseSize(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseSize(%q) = %v, want an error with %q", s, err, want)
		}
	}
}

func TestDurationSpellings(t *testing.T) {
	for _, s := range []string{"90m", "1h30m", "1h 30m", "90 min", "90 Minutes", "1.5h", "5400s"} {
		if got, err := ParseDuration(s); err != nil || got != 90*time.Minute {
			t.Errorf("ParseDuration(%q) = %v, %v", s, got, err)
		}
	}
	for _, s := range []string{"15", "0s", "-5m", "soon", "", "1 5m"} {
		if got, err := ParseDuration(s); err == nil {
			t.Errorf("ParseDuration(%q) = %v, want an error", s, got)
		}
	}
}

func TestPrinting(t *testing.T) {
	for _, c := range [][2]string{
		{(2 * GiB).String(), "2GiB"}, {(1536 * MiB).String(), "1.5GiB"}, {Size(12).String(), "12B"},
		{Duration(15 * time.Minute), "15m"}, {Duration(time.Hour), "1h"}, {Duration(10 * time.Second), "10s"},
		{Duration(1234 * time.Millisecond), "1.2s"}, {Duration(70 * time.Second), "1m10s"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}
