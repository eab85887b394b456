package api

import "time"

// Hosts is the machines that run jobs, and the queue that they share.
type Hosts struct {
	Hosts []Runner `json:"hosts"`
	Queue Queue    `json:"queue"`
	// SIEM has each destination of events.
	SIEM []Destination `json:"siem"`
}

// Runner is one host.
type Runner struct {
	// Name is the operator's for a worker that dials in, and otherwise the Hostname. All but it, Labels and the running jobs is the host's own word.
	Name     string   `json:"name"`
	Hostname string   `json:"hostname"`
	Labels   []string `json:"labels"`
	Arch     string   `json:"arch"`
	// Release is Firebreak's version, and Version that of the Backend.
	Release  string `json:"release"`
	Backend  string `json:"backend"`
	Version  string `json:"version"`
	Emulated bool   `json:"emulated"`
	// Ready says that it has booted a VM, and takes jobs.
	Ready bool `json:"ready"`
	// Away says that it has not reported lately. The rest is as it was at SeenAt, if it ever has.
	Away   bool      `json:"away"`
	SeenAt time.Time `json:"seen_at,omitzero"`
	// CPUs, Memory and Slots are what jobs may have together, and what the running ones have. Slots has a total of 0 if there is no limit.
	CPUs   Use `json:"cpus"`
	Memory Use `json:"memory_bytes"`
	Slots  Use `json:"slots"`
	// Disk is the file system of state_dir. RoomBytes is how large a disk the next job could have.
	Disk      Use          `json:"disk_bytes"`
	RoomBytes int64        `json:"room_bytes"`
	Running   []JobSummary `json:"running"`
	Pools     []Pool       `json:"pools"`
}

// Use is a part of a whole.
type Use struct {
	Used  int64 `json:"used"`
	Total int64 `json:"total"`
}

// Pool counts the VMs of one shape that no job has had yet.
type Pool struct {
	Image       string `json:"image"`
	CPUs        int    `json:"cpus"`
	MemoryBytes int64  `json:"memory_bytes"`
	DiskBytes   int64  `json:"disk_bytes"`
	// Warm ones are running, Spare ones are a VMM with no guest yet, and Starting ones are on their way to either.
	Warm     int `json:"warm"`
	Spare    int `json:"spare"`
	Starting int `json:"starting"`
}

// Queue describes the jobs that have not started.
type Queue struct {
	Queued int `json:"queued"`
	// Blocked counts those of them that wait for other jobs.
	Blocked  int       `json:"blocked"`
	OldestAt time.Time `json:"oldest_at,omitzero"`
}

// Destination is how delivery to a SIEM is going.
type Destination struct {
	Name string `json:"name"`
	// Behind counts the entries of the ledger that it has not taken yet.
	Behind      int64     `json:"behind"`
	DeliveredAt time.Time `json:"delivered_at,omitzero"`
	// Error says what needs an operator. With Failing, delivery has stopped. Without, it goes on, but some lines were missed.
	Error   string `json:"error,omitempty"`
	Failing bool   `json:"failing,omitempty"`
}
