package weakened

import (
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

const root = "../../.."

// The test that uses the removals is slow. This one tells at once of a guard that has moved.
func TestEveryRemovalStillFits(t *testing.T) {
	lines := map[string]bool{}
	for name, removals := range Builds {
		var edits []Edit
		for _, r := range removals {
			edits, lines[r.Line] = append(edits, r.Edits...), true
		}
		if _, err := apply(root, edits); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	must.Equal(t, "lines with a removal", len(lines), 11)
	_, err := apply(root, IdleGuest)
	must.Do(t, err)
}

func TestAnEditMustFitOnce(t *testing.T) {
	dir := t.TempDir()
	must.Write(t, dir+"/a.go", "twice twice")
	for old, complaint := range map[string]string{"gone": "0 times", "twice": "2 times"} {
		_, err := apply(dir, []Edit{{"a.go", old, ""}})
		must.Fail(t, err, complaint)
	}
}
