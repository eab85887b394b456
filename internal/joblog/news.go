package joblog

import (
	"encoding/json"
	"os"

	"github.com/firebreak-ci/firebreak/internal/report"
	"github.com/firebreak-ci/firebreak/internal/store"
)

func (d Dir) news() string { return string(d) + "/news.json" }

// Compare keeps with a job's record what it used and an earlier run did not, so that its Check says the same
// ever after. It keeps nothing if either record is gone or torn, since what that run used is then not known.
func Compare(stateDir string, job, earlier store.Job) error {
	dir := Of(stateDir, job.ID, job.Attempt)
	now, whole, err := dir.read(nil)
	if !whole || len(now.Egress) == 0 {
		return err
	}
	then, whole, err := Of(stateDir, earlier.ID, earlier.Attempt).read(nil)
	if !whole {
		return err
	}
	news := now.Since(then)
	news.Job, news.Commit = earlier.ID, earlier.HeadSHA
	data, err := json.Marshal(news)
	if err != nil {
		return err
	}
	return os.WriteFile(dir.news(), data, 0o600)
}

func (d Dir) readNews() (news *report.News) {
	if data, err := os.ReadFile(d.news()); err != nil || json.Unmarshal(data, &news) != nil {
		return nil
	}
	return news
}
