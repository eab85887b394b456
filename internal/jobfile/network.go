package jobfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/units"
)

// Items writes each rule and preset as it would stand in egress.allow, but for the quotes that a wildcard needs.
func (n Network) Items() (items []string) {
	for _, want := range n.Presets {
		items = append(items, want.String())
	}
	for _, rule := range n.Egress {
		items = append(items, rule.String())
	}
	for _, rule := range n.Requests {
		items = append(items, rule.String())
	}
	return items
}

// Settings writes the keys beside "allow" that are set.
func (n Network) Settings() (lines []string) {
	if n.Upload != 0 {
		lines = append(lines, "upload: "+n.Upload.Exact())
	}
	if n.UploadPerHost != 0 {
		lines = append(lines, "upload_per_host: "+n.UploadPerHost.Exact())
	}
	if n.FailOnDenied {
		lines = append(lines, "on_denied: fail")
	}
	return lines
}

// Summary puts all of n on one line. It is not String, which Rights would inherit.
func (n Network) Summary() string {
	allowed := "none"
	if items := n.Items(); len(items) > 0 {
		allowed = strings.Join(items, ", ")
	}
	return strings.Join(append([]string{allowed}, n.Settings()...), "; ")
}

// under lowers n to the operator's ceiling. An upload cap of zero stands for the operator's own, and stays.
func (n Network) under(ceiling Network) (granted Network, notes []string) {
	granted = n
	plain, narrowed := n.Egress.Under(ceiling.Egress)
	requests, inspected := n.Requests.Under(ceiling.Egress)
	granted.Egress, granted.Requests = plain, requests
	if narrowed = append(narrowed, inspected...); len(narrowed) > 0 {
		notes = append(notes, fmt.Sprintf("These rules go beyond what the operator allows (egress.ceiling), and hold only within it: %v.", narrowed))
	}
	lower := func(key string, asked *units.Size, most units.Size) {
		if *asked > most {
			*asked = most
			notes = append(notes, fmt.Sprintf("egress.%s is lowered to %s, the most that the operator allows (limits.%s).", key, most, key))
		}
	}
	lower("upload", &granted.Upload, ceiling.Upload)
	lower("upload_per_host", &granted.UploadPerHost, ceiling.UploadPerHost)
	return granted, notes
}

// size is about what n takes when it is stored.
func (n Network) size() (size units.Size) {
	for _, item := range n.Items() {
		size += units.Size(len(item))
	}
	return size + units.Size(itemSize*len(n.Requests))
}

// sortedSet orders items by their text, and keeps one of each.
func sortedSet[T any](items []T) (set []T) {
	byText := map[string]T{}
	for _, item := range items {
		byText[fmt.Sprint(item)] = item
	}
	for _, text := range slices.Sorted(maps.Keys(byText)) {
		set = append(set, byText[text])
	}
	return set
}
