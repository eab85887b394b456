package starter

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	comparator  = regexp.MustCompile(`([<>=!~^]*)\s*v?(\d+(?:\.\d+){0,2})[\w.*]*`)
	hyphenRange = regexp.MustCompile(`(\S+) - (\S+)`)
)

// pick returns the first series, such as "22" or "3.13", whose latest release meets a range as npm or pip writes it.
func (j *Job) pick(constraint string, series ...string) string {
	for _, s := range series {
		for alternative := range strings.SplitSeq(hyphenRange.ReplaceAllString(constraint, ">=$1 <=$2"), "||") {
			if !slices.ContainsFunc(comparator.FindAllStringSubmatch(alternative, -1), func(m []string) bool { return !meets(numbers(s), m[1], numbers(m[2])) }) {
				return s
			}
		}
	}
	j.note("No known version meets %q, so check the image's.", constraint)
	return series[0]
}

func numbers(version string) []int {
	var parts []int
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		parts = append(parts, n)
	}
	return parts
}

func meets(series []int, operator string, version []int) bool {
	const latest = 1 << 20
	order := slices.Compare(slices.Concat(series, []int{latest, latest})[:len(version)], version)
	shares := func(n int) bool {
		n = min(n, len(series), len(version))
		return slices.Equal(series[:n], version[:n])
	}
	switch operator {
	case ">=":
		return order >= 0
	case ">":
		return order > 0
	case "<":
		return order < 0
	case "<=":
		return order <= 0
	case "!=":
		return order != 0
	case "^":
		return shares(1) && order >= 0
	case "~=":
		return shares(len(version)-1) && order >= 0
	default:
		return shares(len(version))
	}
}
