package record

import (
	"bytes"
	"hash"
)

const (
	markSize = 8
	maxMarks = 256
)

// Marks say where events differ from those that were sealed. The chain alone cannot, once a forger has rebuilt it.
type Marks struct {
	// Every is a power of two.
	Every int64 `json:"every"`
	// Sums has, for each Every-th line, the first 8 bytes of the SHA-256 of the file up to that line's end.
	Sums []byte `json:"sums"`
}

func (m Marks) count() int64 { return int64(len(m.Sums) / markSize) }

// at returns the mark of a line, if it has one.
func (m Marks) at(line int64) []byte {
	if m.Every <= 0 || line%m.Every != 0 || line/m.Every > m.count() {
		return nil
	}
	return m.Sums[(line/m.Every-1)*markSize:][:markSize]
}

// add takes each line in turn. With more than limit marks, it keeps every second.
func (m *Marks) add(line int64, file hash.Hash, limit int64) {
	if m.Every = max(m.Every, 1); line%m.Every != 0 {
		return
	}
	if m.Sums = append(m.Sums, file.Sum(nil)[:markSize]...); m.count() <= limit {
		return
	}
	var kept []byte
	for n := 2 * m.Every; m.at(n) != nil; n += 2 * m.Every {
		kept = append(kept, m.at(n)...)
	}
	m.Every, m.Sums = 2*m.Every, kept
}

// compare returns the range of lines in which two different files first differ.
func (m Marks) compare(other Marks) (first, last int64) {
	every := max(m.Every, other.Every, 1)
	for last = every; m.at(last) != nil && bytes.Equal(m.at(last), other.at(last)); {
		last += every
	}
	return last - every + 1, last
}
