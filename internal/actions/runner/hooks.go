package runner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/guest"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/mask"
	"github.com/firebreak-ci/firebreak/internal/preset"
	"github.com/firebreak-ci/firebreak/internal/text"
)

// topic is the first word of each line between the host and the scripts.
type topic string

const (
	topicRunning   topic = "running"
	topicStarted   topic = "started"
	topicCompleted topic = "completed"
)

const maxNotice = 900

// notice is a line for the job's log. It starts with the host's own words, and can go on with a stranger's.
type notice struct {
	text    string
	warning bool
}

// line keeps the text from being a workflow command. The runner takes "::" at the start of a line, and "##[" anywhere in one.
func (n notice) line(masker mask.Masker) string {
	s := text.Head(masker.String(text.Line(n.text)), maxNotice)
	s = strings.ReplaceAll(s, "##[", "## [")
	if n.warning {
		return "::warning title=Firebreak::" + strings.ReplaceAll(s, "%", "%25")
	}
	return s
}

// answer is what a hook prints, and its leave to end.
func answer(t topic, notices []notice, masker mask.Masker) guest.Input {
	var data []byte
	for _, n := range notices {
		data = fmt.Appendln(data, t, n.line(masker))
	}
	return guest.Input{Data: fmt.Appendln(data, t)}
}

// greeting does not give the pool's rules, since a job's log can be public.
func greeting(terms Terms, access machine.Access) []notice {
	network := "It reaches only GitHub and what the pool allows. What is denied is listed when the job ends."
	switch {
	case terms.Observing:
		network = "The pool is being observed, so the job reaches every public host. Those that it uses are listed when it ends."
	case access.FailOnDenied:
		network = `It reaches only GitHub and what the pool allows. The pool has "on_denied: fail": the first denial destroys the VM, and Firebreak's record says why.`
	}
	notices := []notice{{text: fmt.Sprintf("Firebreak runs this job in a VM of its own, in the pool %s.", terms.Pool)}, {text: network}}
	inspected := slices.Concat(preset.Hosts(access.Registries), access.Requests.Hosts())
	if unread, _ := inspected.Under(access.Hold.Service); len(unread) > 0 {
		notices = append(notices, notice{text: "The pool's request rules and presets do not narrow what the runner itself needs: " + unread.String()})
	}
	return notices
}
