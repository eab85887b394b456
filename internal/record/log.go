package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// LogHeader is the first line of an exported log. Each further line is a leaf.
type LogHeader struct {
	Format int `json:"format"`
	// Keys has the oldest first.
	Keys []Signer `json:"keys"`
}

// VerifyLog checks an exported log: the newest of its keys must be among those given. Errors are as Verify's.
func VerifyLog(r io.Reader, keys []PublicKey, anchors []Anchor) (v LogVerdict, err error) {
	var replay *Replay
	for line, err := range rawLines(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), io.Discard) {
		if err != nil {
			return v, err
		}
		// A leaf has no line ending of its own, so it does not matter which a copy has given it.
		data := bytes.TrimRight(line.data, "\r\n")
		if replay != nil {
			if len(data) > 0 {
				replay.Add(data)
			}
			continue
		}
		var h LogHeader
		if err := json.Unmarshal(data, &h); h.Format > Format {
			return v, newer(h.Format)
		} else if err != nil || h.Format != Format || len(h.Keys) == 0 {
			break
		}
		if newest := h.Keys[len(h.Keys)-1].Key; !slices.Contains(keys, newest) {
			v.NeedsKey = newest.ID()
			v.Fail("%v", otherKey(newest))
			return v, nil
		} else if newest != keys[0] {
			v.Warnings = Trust{Keys: keys}.doubts(newest, newest)
		}
		replay = NewReplay(h.Keys, anchors)
	}
	if replay == nil {
		v.Fail("it is not a log, as `firebreak audit log -o FILE` writes")
		return v, nil
	}
	doubts := v.Warnings
	v = replay.End()
	v.Warnings = doubts
	for _, a := range anchors {
		if a.Seal != "" && a.Before == nil && v.Status == Valid {
			v.Warnings = append(v.Warnings, fmt.Sprintf("seal %s is there, but a digest alone does not pin the entries before it; give that job's exported record instead", a.Seal))
		}
	}
	return v, nil
}

func newer(format int) error {
	return fmt.Errorf("the file has format %d, and this Firebreak knows up to %d; %w", format, Format, ErrNewer)
}
