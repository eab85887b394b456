package jobfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/preset"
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

// AddPreset keeps one Want of each kind, in order, so that the same rights have one spelling.
func (n *Network) AddPreset(want preset.Want) {
	i, found := slices.BinarySearchFunc(n.Presets, want, func(a, b preset.Want) int { return cmp.Compare(a.Kind, b.Kind) })
	if !found {
		n.Presets = slices.Insert(n.Presets, i, preset.Want{Kind: want.Kind})
	}
	n.Presets[i].Repositories = sortedSet(slices.Concat(n.Presets[i].Repositories, want.Repositories))
}

// SinglePresets returns the presets, with one for each git repository.
func (n Network) SinglePresets() (singles []preset.Want) {
	for _, want := range n.Presets {
		if len(want.Repositories) == 0 {
			singles = append(singles, want)
		}
		for i := range want.Repositories {
			singles = append(singles, preset.Want{Kind: want.Kind, Repositories: want.Repositories[i : i+1]})
		}
	}
	return singles
}

// Block writes n as a job's "egress" key.
func (n Network) Block() string {
	block, items := "egress:\n  allow:", n.Items()
	if len(items) == 0 {
		block += " []"
	}
	for _, item := range items {
		if strings.HasPrefix(item, "*") {
			item = strconv.Quote(item)
		}
		block += "\n    - " + item
	}
	for _, line := range n.Settings() {
		block += "\n  " + line
	}
	return block + "\n"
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
