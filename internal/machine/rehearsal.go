package machine

import (
	"bytes"
	"compress/zlib"
	"crypto/sha1" //nolint:gosec // git's own name for an object
	"fmt"
	"sync"
)

// rehearsalPack returns a git pack of one commit with one file.
var rehearsalPack = sync.OnceValues(func() (commit string, _ []byte) {
	pack := bytes.NewBufferString("PACK\x00\x00\x00\x02\x00\x00\x00\x03") // version 2, three objects
	add := func(code byte, kind, content string) [sha1.Size]byte {
		// The type and the size, which here fits in two bytes.
		pack.Write([]byte{0x80 | code<<4 | byte(len(content)&15), byte(len(content) >> 4)})
		w := zlib.NewWriter(pack)
		_, _ = w.Write([]byte(content))
		_ = w.Close()
		return sha1.Sum(fmt.Appendf(nil, "%s %d\x00%s", kind, len(content), content)) //nolint:gosec // as above
	}
	const who = "Firebreak <rehearsal@firebreak.invalid> 0 +0000"
	blob := add(3, "blob", "No job has this file.\n")
	tree := add(2, "tree", "100644 rehearsal\x00"+string(blob[:]))
	id := add(1, "commit", fmt.Sprintf("tree %x\nauthor %s\ncommitter %[2]s\n\nRehearsal\n", tree, who))
	sum := sha1.Sum(pack.Bytes()) //nolint:gosec // as above
	return fmt.Sprintf("%x", id), append(pack.Bytes(), sum[:]...)
})
