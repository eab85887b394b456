package jobs

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/jobfile"
	"github.com/firebreak-ci/firebreak/internal/link"
	"github.com/firebreak-ci/firebreak/internal/machine"
	"github.com/firebreak-ci/firebreak/internal/rig/must"
	"github.com/firebreak-ci/firebreak/internal/store"
)

// The fleet's benchmark starts this program again for each role, so that each has its own CPU time.

// fleetRole is the variable that names a role's configuration.
type fleetRole string

const (
	controlRole fleetRole = "FIREBREAK_BENCH_CONTROL"
	workersRole fleetRole = "FIREBREAK_BENCH_WORKERS"
	// profileVariable names the file of a role's CPU profile.
	profileVariable = "FIREBREAK_BENCH_PROFILE"
)

// playFleetRole reports whether this process had one. That lasts until its input is closed.
func playFleetRole() bool {
	control, workers := os.Getenv(string(controlRole)), os.Getenv(string(workersRole))
	if control+workers == "" {
		return false
	}
	if file := os.Getenv(profileVariable); file != "" && pprof.StartCPUProfile(must.Get(os.Create(file))) == nil {
		defer pprof.StopCPUProfile()
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		cancel()
	}()
	if control != "" {
		playControl(ctx, control)
	} else {
		playWorkers(ctx, workers)
	}
	return true
}

func playControl(ctx context.Context, configFile string) {
	s := openSite(configFile, os.Stderr)
	server := link.NewServer(link.ServerOptions{Store: s.store, Log: s.log})
	watch := s.ServeWorkers(server)
	defer must.Get(s.Start(ctx))()
	go server.Run(ctx)
	fmt.Println(httptest.NewServer(server).URL)
	watch(ctx)
}

// playWorkers runs one for each folder, and at the end prints the ids of the jobs that they have run.
func playWorkers(ctx context.Context, dir string) {
	var working sync.WaitGroup
	var all []*simulatedMachines
	log := logrus.NewEntry(logrus.New())
	for _, file := range must.Get(filepath.Glob(dir + "/*/firebreak.yml")) {
		c, m := must.Get(config.Load(file)), &simulatedMachines{fakeMachines: newFakeMachines()}
		all = append(all, m)
		client := must.Get(link.NewClient(c, log))
		go client.Report(ctx, func() store.WorkerStatus {
			return store.WorkerStatus{Arch: string(jobfile.HostArch), Ready: true, Slots: c.Jobs.MaxRunning, CPUs: m.cpus, Memory: m.memory}
		})
		working.Go(func() { newRemote(client, c, m).newWorker(log).workUntil(context.WithoutCancel(ctx), ctx) })
	}
	working.Wait()
	for _, m := range all {
		fmt.Println(strings.Join(m.ids, "\n"))
	}
}

// simulatedMachines start each step, print it and finish it, and keep only the jobs' ids.
type simulatedMachines struct {
	*fakeMachines
	ids []string
}

func (m *simulatedMachines) execute(ctx context.Context, spec jobfile.Spec, _ machine.Source, sink event.Sink) (event.Outcome, teardown) {
	m.mu.Lock()
	m.ids = append(m.ids, spec.Variables["FIREBREAK_JOB_ID"])
	m.mu.Unlock()
	return new(fakeMachines).runSteps(ctx, spec, sink), nothingLeft
}

type fleetProcess struct {
	t      testing.TB
	cmd    *exec.Cmd
	input  io.Closer
	output *bufio.Scanner
	log    string
}

func startFleetRole(t testing.TB, role fleetRole, configuration, name string) *fleetProcess {
	p := &fleetProcess{t: t, cmd: exec.CommandContext(t.Context(), must.Get(os.Executable())), log: t.TempDir() + "/log"}
	p.cmd.Env = append(os.Environ(), string(role)+"="+configuration)
	if dir := os.Getenv("FLEET_PROFILES"); dir != "" {
		p.cmd.Env = append(p.cmd.Env, profileVariable+"="+filepath.Join(dir, filepath.Base(name)+".pprof"))
	}
	log := must.Get(os.Create(p.log))
	defer log.Close()
	p.cmd.Stderr, p.input, p.output = log, must.Get(p.cmd.StdinPipe()), bufio.NewScanner(must.Get(p.cmd.StdoutPipe()))
	must.Do(t, p.cmd.Start())
	return p
}

func (p *fleetProcess) pid() int { return p.cmd.Process.Pid }

func (p *fleetProcess) line() string {
	if !p.output.Scan() {
		p.t.Fatal(p.complaints())
	}
	return p.output.Text()
}

// stop returns the rest of what the process prints.
func (p *fleetProcess) stop() (words []string) {
	must.Do(p.t, p.input.Close())
	for p.output.Scan() {
		words = append(words, strings.Fields(p.output.Text())...)
	}
	if complaints := p.complaints(); complaints != "" {
		p.t.Log(complaints)
	}
	must.Do(p.t, p.cmd.Wait())
	return words
}

func (p *fleetProcess) complaints() string {
	lines := slices.DeleteFunc(strings.Split(string(must.Get(os.ReadFile(p.log))), "\n"), func(line string) bool { return strings.Contains(line, "level=info") })
	return strings.Join(lines[:min(len(lines), 10)], "\n")
}

// process is a line of /proc/<pid>/stat. Its CPU time includes that of the children that it has waited for.
type process struct {
	pid, parent int
	name        string
	cpu         time.Duration
}

// processOf returns the zero value for one that has gone.
func processOf(pid int) process {
	const tick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return process{}
	}
	end := bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[end+1:]))
	p := process{pid: pid, parent: must.Get(strconv.Atoi(fields[1])), name: string(stat[bytes.IndexByte(stat, '(')+1 : end])}
	for _, ticks := range fields[11:15] {
		p.cpu += tick * time.Duration(must.Get(strconv.Atoi(ticks)))
	}
	return p
}

func childrenOf(pid int) (children []process) {
	for _, path := range must.Get(filepath.Glob("/proc/[0-9]*")) {
		if p := processOf(must.Get(strconv.Atoi(filepath.Base(path)))); p.parent == pid {
			children = append(children, p)
		}
	}
	return children
}

func childNamed(name string) int {
	children := childrenOf(os.Getpid())
	return children[slices.IndexFunc(children, func(p process) bool { return p.name == name })].pid
}

// cpuOf adds up what each group of processes and their children have spent.
func cpuOf(groups map[string][]int) map[string]time.Duration {
	spent := map[string]time.Duration{}
	for name, pids := range groups {
		for _, pid := range pids {
			for _, p := range append(childrenOf(pid), processOf(pid)) {
				spent[name] += p.cpu
			}
		}
	}
	return spent
}
