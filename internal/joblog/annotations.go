package joblog

import (
	"encoding/json"
	"os"

	"github.com/firebreak-ci/firebreak/internal/annotate"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// Annotations is what was found in an attempt's log and JUnit files.
type Annotations struct {
	List []annotate.Annotation `json:"list"`
	// LeftOut counts those that there was no room for.
	LeftOut int `json:"left_out,omitempty"`
}

// AnnotationsFile is covered by no seal, and goes with the log, which it quotes.
const AnnotationsFile record.Name = "annotations.json"

// Annotations returns what KeepAnnotations was given, if anything.
func (d Dir) Annotations() (a Annotations, ok bool) {
	data, err := os.ReadFile(d.Path(AnnotationsFile))
	// Older records have the bare list.
	return a, err == nil && (json.Unmarshal(data, &a) == nil || json.Unmarshal(data, &a.List) == nil)
}

// KeepAnnotations spares later readers the search.
func (d Dir) KeepAnnotations(a Annotations) error {
	data, err := json.Marshal(a)
	if err != nil {
		return err
	}
	return os.WriteFile(d.Path(AnnotationsFile), data, 0o600)
}
