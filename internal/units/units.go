// Package units reads and prints sizes and durations the way people write them.
package units

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes.
type Size int64

// Sizes are powers of two, however they are spelled.
const (
	KiB Size = 1 << (10 * (iota + 1))
	MiB
	GiB
	TiB
)

// maxSize keeps sums of a few sizes far from overflow.
const maxSize = 1024 * TiB

var (
	sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)[\s\p{Zs}]*(b|[kmgt](?:i?b?))?$`)
	sizeUnits   = map[byte]Size{'b': 1, 'k': KiB, 'm': MiB, 'g': GiB, 't': TiB}
)

// ParseSize reads "2GiB", "2 GiB", "2G", "2gb" and "2Gi" as the same size.
// A bare number is refused: tools disagree on whether it counts bytes or MiB.
func ParseSize(s string) (Size, error) {
	m := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(s)))
	if m == nil {
		return 0, fmt.Errorf("%q is not a size; write it like 512MiB or 1.5GiB", s)
	}
	n, err := strconv.ParseFloat(m[1], 64)
	if err == nil && n == 0 {
		return 0, nil
	}
	if m[2] == "" {
		return 0, fmt.Errorf("%q has no unit; write %sMiB or %sGiB", s, m[1], m[1])
	}
	n *= float64(sizeUnits[m[2][0]])
	if err != nil || n > float64(maxSize) {
		return 0, fmt.Errorf("%q is too large; the most is %s", s, maxSize)
	}
	return Size(n), nil
}

// String prints the size in its largest unit, with one decimal where it is not whole.
func (s Size) String() string {
	for _, u := range []struct {
		size Size
		name string
	}{{TiB, "TiB"}, {GiB, "GiB"}, {MiB, "MiB"}, {KiB, "KiB"}} {
		switch {
		case s < u.size:
		case s%u.size == 0:
			return fmt.Sprintf("%d%s", s/u.size, u.name)
		default:
			return fmt.Sprintf("%.1f%s", float64(s)/float64(u.size), u.name)
		}
	}
	return fmt.Sprintf("%dB", int64(s))
}

var (
	durationWords = strings.NewReplacer(
		"hours", "h", "hour", "h", "hrs", "h", "hr", "h",
		"minutes", "m", "minute", "m", "mins", "m", "min", "m",
		"seconds", "s", "second", "s", "secs", "s", "sec", "s")
	durationPattern = regexp.MustCompile(`^(\d+(\.\d+)?[\s\p{Zs}]*(h|m|s|ms)[\s\p{Zs}]*)+$`)
)

// ParseDuration reads "15m", "15 min" and "1h 30m". The result is positive.
func ParseDuration(s string) (time.Duration, error) {
	short := durationWords.Replace(strings.ToLower(strings.TrimSpace(s)))
	if _, err := strconv.ParseUint(short, 10, 64); err == nil {
		return 0, fmt.Errorf("%q has no unit; write %sm for minutes or %ss for seconds", s, short, short)
	}
	d, err := time.ParseDuration(strings.Join(strings.Fields(short), ""))
	if err != nil || d <= 0 || !durationPattern.MatchString(short) {
		return 0, fmt.Errorf("%q is not a length of time; write it like 90s, 15m or 1h30m", s)
	}
	return d, nil
}

// Duration prints d for people: "15m" rather than "15m0s", and no more digits than matter.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		d = d.Round(100 * time.Millisecond)
	default:
		d = d.Round(time.Second)
	}
	s := d.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}
