package guest

import "time"

// Services starts containers, and waits until they are healthy. Its progress comes on stderr.
type Services struct {
	List []Service `json:"list"`
	// Within is how long they have.
	Within time.Duration `json:"within_ns"`
}

// Service is a container that runs beside a job's steps. Planned jobs are stored with this JSON.
type Service struct {
	Name  string            `json:"name"`
	Image string            `json:"image"`
	Env   map[string]string `json:"env,omitempty"`
	Ports []Port            `json:"ports,omitempty"`
	// Command takes the place of the image's CMD.
	Command []string `json:"command,omitempty"`
	Health  Health   `json:"health,omitzero"`
}

// Port publishes one of a container's ports in the VM.
type Port struct {
	VM        uint16 `json:"vm"`
	Container uint16 `json:"container"`
	UDP       bool   `json:"udp,omitempty"`
}

// Health is Docker's health check. What is zero is left to the image, and then to Docker.
type Health struct {
	// Command is for the container's shell.
	Command     string        `json:"command,omitempty"`
	Interval    time.Duration `json:"interval_ns,omitempty"`
	Timeout     time.Duration `json:"timeout_ns,omitempty"`
	StartPeriod time.Duration `json:"start_period_ns,omitempty"`
	Retries     int           `json:"retries,omitempty"`
}
