package agent

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestAccountsComeFromTheImagesFiles(t *testing.T) {
	etc := t.TempDir()
	must.Write(t, etc+"/passwd", "#old:x:5:5::/old:/bin/sh\n+nis:x:6:6::/:\nshort:x:7\nodd:x:y:8::/:\nrunner:x:1000:100::/home/runner:/bin/sh\n")
	must.Write(t, etc+"/group", "users:x:100:runner\ndocker:x:998:other,runner\nadm:x:4:runners\n")
	for name, want := range map[string]string{
		"":       "root 0 0 [] /root",
		"root":   "root 0 0 [] /root",
		"runner": "runner 1000 100 [100 998] /home/runner",
		"1000":   "runner 1000 100 [100 998] /home/runner",
		"5":      "5 5 5 [5] /tmp",
	} {
		who := must.Get(accountIn(etc, name))
		must.Equal(t, name, fmt.Sprintf("%s %d %d %v %s", who.name, who.Uid, who.Gid, who.Groups, who.home), want)
	}
	for _, name := range []string{"#old", "+nis", "short", "odd", "nobody"} {
		_, err := accountIn(etc, name)
		must.Fail(t, err, "the image has no user")
	}
}

func TestANumberIsAnAccountWhateverTheFilesHold(t *testing.T) {
	etc := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		for _, name := range []string{"/passwd", "/group"} {
			must.Write(t, etc+name, rapid.StringMatching(`([a#+,19 ]{0,2}(:[a19,]{0,2}){0,7}\n){0,4}`).Draw(r, name))
		}
		must.Equal(t, "uid", must.Get(accountIn(etc, "7")).Uid, 7)
	})
}
