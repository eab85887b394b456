package guest

import (
	"encoding/json"
	"io"
	"math"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestTheLargestBatchOfProgramsComesApartFromOutput(t *testing.T) {
	largest := Program{ID: math.MaxUint32, Parent: math.MaxUint32, PID: math.MinInt32, UID: math.MaxUint32, CommandLine: make([]byte, MaxCommandLine), Cut: true}
	batch := Programs{Polled: true, Started: slices.Repeat([]Program{largest}, MaxPrograms), Missed: math.MaxUint32}
	forged := string(frame(framePrograms, "{}"))
	c := connect(t, func(conn net.Conn) {
		_ = Serve(conn, func(_ Request, _ io.Reader, stdout, _ io.Writer, report func(Programs)) Result {
			report(batch)
			_, _ = io.WriteString(stdout, forged)
			return Result{}
		})
	})
	var frames []string
	for _, take := range []func([]byte){nil, func(frame []byte) { frames = append(frames, string(frame)) }} {
		var out strings.Builder
		c.Programs = take
		_, err := c.Run(t.Context(), Run{}, &out, &out)
		must.Do(t, err)
		must.Equal(t, "output", out.String(), forged)
	}
	must.Equal(t, "the batch alone arrived", slices.Equal(frames, []string{string(must.Get(json.Marshal(batch)))}), true)
}
