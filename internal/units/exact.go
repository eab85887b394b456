package units

import "fmt"

// Exact is String where that reads back as the same size, and else a count of bytes.
func (s Size) Exact() string {
	if back, _ := ParseSize(s.String()); back == s {
		return s.String()
	}
	return fmt.Sprintf("%dB", int64(s))
}
