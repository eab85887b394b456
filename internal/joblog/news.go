package joblog

import (
	"encoding/json"
	"os"

	"github.com/firebreak-ci/firebreak/internal/record"
	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// NewsFile is covered by no seal, and goes with the events.
const NewsFile record.Name = "news.json"

// Compare keeps with a job's record what it used and an earlier run did not, so that its Check says the same
// ever after. It keeps nothing if either record is gone or torn, since what that run used is then not known.
// find is called only if the earlier run is needed.
func (d Dir) Compare(find func() (store.Job, Dir, error)) error {
	now, whole, err := d.read(nil)
	if !whole || len(now.Egress) == 0 {
		return err
	}
	earlier, other, err := find()
	if err != nil {
		return err
	}
	then, whole, err := other.read(nil)
	if !whole {
		return err
	}
	news := now.Since(then)
	news.Job, news.Commit = earlier.ID, earlier.HeadSHA
	data, err := json.Marshal(news)
	if err != nil {
		return err
	}
	return os.WriteFile(d.Path(NewsFile), data, 0o600)
}

func (d Dir) readNews() (news *report.News) {
	if data, err := os.ReadFile(d.Path(NewsFile)); err != nil || json.Unmarshal(data, &news) != nil {
		return nil
	}
	return news
}
