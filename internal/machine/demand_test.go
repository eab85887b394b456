package machine

import (
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/snapshot"
)

func TestANewProgramTakesThePlacesOfTheOld(t *testing.T) {
	var d demand
	for _, program := range []string{"", "", "old", "old", "old", "new"} {
		d.note(plan{Shape: Shape{Image: "a", Program: program}, key: snapshot.Key("[" + program + "]")})
	}
	var got string
	for _, p := range d.share(3) {
		got += string(p.key)
	}
	must.Equal(t, "places", got, "[new][][new]")
}

func TestPlacesFollowTheLatestJobs(t *testing.T) {
	// A letter is a job's shape, and a capital one is that shape after its image has changed.
	for _, c := range []struct {
		jobs   string
		places int
		want   string
	}{
		{"", 2, ""},
		{"a", 0, ""},
		{"a", 3, "aaa"},
		{"abab", 1, "a"},
		{"abb", 1, "b"},
		{"aab", 2, "ab"},
		{"aaaaaaab", 2, "aa"},
		{"aaaaaabb", 4, "aaba"},
		{"aaaaA", 2, "AA"},
		{strings.Repeat("a", 100) + strings.Repeat("b", 17), 1, "b"},
	} {
		var d demand
		for _, job := range strings.Split(c.jobs, "") {
			d.note(plan{Shape: Shape{Image: strings.ToLower(job)}, key: snapshot.Key(job)})
		}
		var got string
		for _, p := range d.share(c.places) {
			got += string(p.key)
		}
		must.Equal(t, "places after "+c.jobs, got, c.want)
	}
}
