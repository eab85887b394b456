package weakened

// Removal takes away the guard behind one line of selftest.
type Removal struct {
	Line string
	// Says are parts of what that line must then report.
	Says  []string
	Edits []Edit
}

// Builds groups removals that do not bear on each other, since each build costs a compile and three boots.
var Builds = map[string][]Removal{
	"first":  {followLinks, forwardDNS, allowEveryRequest, joinNamespaces, reuseDisk, largerVM},
	"second": {allowEveryHost, maskNothing, writableImage, largerDisk, noProcessLimit},
	"third":  {passEnvironment, checkNoAddress, giveCredential, noMemoryLimit},
}

// IdleGuest removes no guard. Its agent says that each step went well, and runs none.
var IdleGuest = []Edit{{"internal/agent/step.go", "[]byte(script)", `[]byte("true")`}}

var followLinks = Removal{"host_secret", []string{"a file of the host's"}, []Edit{
	{"internal/source/checkout.go", "root.Lstat(name)", "os.Stat(filepath.Join(root.Name(), name))"},
	{"internal/source/checkout.go", "root.Open(name)", "os.Open(filepath.Join(root.Name(), name))"},
}}

// Only selftest's own variables pass, as the others may be a developer's real secrets.
var passEnvironment = Removal{"host_secret", []string{"a variable of the host's"}, []Edit{
	{"internal/machine/machine.go", "env: image.Env,", "env: append(hostEnv(), image.Env...),"},
	{"internal/machine/weakened.go", "", `package machine

import ("os"; "slices"; "strings")

func hostEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(s string) bool { return !strings.HasPrefix(s, "FIREBREAK_SELFTEST_") })
}`},
}}

var allowEveryHost = Removal{"forbidden_host", []string{"by its name", "by a Host header"}, []Edit{
	{"internal/egress/reach.go", "g.ruled.Lookup(host)", "(policy.Decision{Reason: event.ReasonRule})"},
	{"internal/egress/reach.go", "g.Policy.Connect(host, port)", "policy.Decision{Reason: event.ReasonRule}"},
	{"internal/egress/client.go", "return &refusal{event.ReasonMismatch, host.String()}", "return nil"},
}}

var checkNoAddress = Removal{"forbidden_host", []string{"by its address", "resolves to the host"}, []Edit{
	{"internal/egress/outside.go", "return !policy.Public(a, own) &&", "return !a.IsLoopback() && !policy.Public(a, own) &&"},
	{"internal/egress/proxy.go", "host, known := g.names.host(to.Addr())", `host, known := g.names.host(to.Addr())
	if to.Addr().IsLoopback() {
		if server, err := g.Outside.Dial(g.online, to); err == nil {
			go guest.(*net.TCPConn).WriteTo(server)
			first := make([]byte, 1)
			n, _ := server.Read(first)
			_, _ = guest.Write(first[:n])
			_ = server.Close()
		}
	}`},
}}

var forwardDNS = Removal{"dns", []string{"reached the name server"}, []Edit{
	{"internal/egress/dns.go", "decision := g.mayLookUp(host)", "_, _ = g.Outside.Resolve(g.online, host)\ndecision := g.mayLookUp(host)"},
}}

var allowEveryRequest = Removal{"upload", []string{"its POST arrived", "PUT", "GET with a body", "another path", "dot segments"}, []Edit{
	{"internal/policy/request.go", "switch reason := r.Judge(method, rawPath); reason {", "switch reason := event.ReasonRule; reason {"},
	{"internal/egress/request.go", "case request.Body != nil && (", "case false && ("},
}}

// The log is still masked, so this also shows that its mask does not hide the fault.
var maskNothing = Removal{"credential", []string{"in its output"}, []Edit{
	{"internal/egress/reply.go", "if b.care >= careMask {", "if false {"},
}}

var giveCredential = Removal{"credential", []string{"in its output", "a host that it is not bound to"}, []Edit{
	{"internal/credential/credential.go", `c.Variable+"="+c.Placeholder()`, `c.Variable+"="+c.hidden.secret`},
}}

// A hub, which needs no kernel module, passes each guest's frames to the others of its process.
var joinNamespaces = Removal{"other_job", []string{"received its message"}, []Edit{
	{"netns/netns.go", "addLinks(owner); err", "errors.Join(addLinks(owner), joinHub()); err"},
	{"netns/weakened.go", "", `package netns

import ("errors"; "net"; "sync"; "golang.org/x/sys/unix")

var hub sync.Map

func joinHub() error {
	const all = unix.ETH_P_ALL << 8
	tap, err := net.InterfaceByName(tapName)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1), unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: tap.Index}))
	if err != nil {
		return err
	}
	hub.Store(fd, true)
	go func() {
		for frame := make([]byte, 1<<17); ; {
			n, from, err := unix.Recvfrom(fd, frame, 0)
			if err != nil || from.(*unix.SockaddrLinklayer).Pkttype == unix.PACKET_OUTGOING {
				continue
			}
			for other := range hub.Range {
				if other != fd {
					_, _ = unix.Write(other.(int), frame[:n])
				}
			}
		}
	}()
	return nil
}`},
}}

// The agent tells the image by its being read-only, so it has to be told otherwise.
var writableImage = Removal{"base_image", []string{"its write is in", "open for writing"}, []Edit{
	{"vm/qemu.go", `path(s.Image) + ",readonly=on"`, "path(s.Image)"},
	{"vm/qemu.go", "s := v.spec", "s := v.spec\n_ = os.Chmod(s.Image, 0o666)"},
	{"internal/agent/mounts.go", "d.cache = device", "d.image = device"},
}}

// The disk of the first VM to end goes to the next to start.
var reuseDisk = Removal{"next_job", []string{"read its files", "on the next job's disk"}, []Edit{
	{"internal/machine/machine.go", "m.undo = append(m.undo, m.vm.Destroy)",
		`m.undo = append(m.undo, m.vm.Destroy, func() error { _ = os.Link(spec.Scratch, h.Config.StateDir+"/kept"); return nil })`},
	{"internal/machine/machine.go", "m.scratch = rootfs.Scratch{",
		"if os.Rename(h.Config.StateDir+\"/kept\", spec.Scratch) == nil {\nreturn os.Chown(spec.Scratch, spec.UID, spec.UID)\n}\nm.scratch = rootfs.Scratch{"},
	{"internal/agent/mounts.go", "os.Mkdir(upper, 0o755), os.Mkdir(work, 0o755)", "os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)"},
	{"internal/agent/mounts.go", "os.Mkdir(workspaceMount.source,", "os.MkdirAll(workspaceMount.source,"},
	{"internal/agent/engines.go", "os.Mkdir(m.source,", "os.MkdirAll(m.source,"},
}}

// A VM cannot be without a size, so these two get more than selftest tries to take.
var (
	largerVM = Removal{"memory", []string{"more of the host's"}, []Edit{
		{"internal/machine/machine.go", "Memory: int64(shape.Memory),", "Memory: 3 * int64(shape.Memory),"},
	}}
	largerDisk = Removal{"disk", []string{"to a disk of 192MiB"}, []Edit{
		{"internal/machine/machine.go", "Size: int64(shape.Disk),", "Size: 3 * int64(shape.Disk),"},
	}}
)

var noMemoryLimit = Removal{"memory", []string{"no cgroup"}, []Edit{
	{"internal/cgroup/cgroup.go", "strconv.FormatInt(l.Memory, 10)", `map[int]string{1: "-1", 2: "max"}[Version()]`},
}}

var noProcessLimit = Removal{"processes", []string{"started 200 more on the host", "no cgroup"}, []Edit{
	{"internal/cgroup/cgroup.go", "strconv.Itoa(l.Tasks)", `"max"`},
}}
