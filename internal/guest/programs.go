package guest

// Bounds on a Programs, which keep it within one frame.
const (
	MaxPrograms    = 16
	MaxCommandLine = 2 << 10
)

// Programs is a batch of the programs that have started in the guest, in that order.
type Programs struct {
	// Polled says that the kernel has no process connector.
	Polled  bool      `json:"polled,omitempty"`
	Started []Program `json:"started,omitempty"`
	Missed  uint32    `json:"missed,omitempty"`
}

// Program is one call of exec.
type Program struct {
	// ID counts from 1, across a job's steps. Parent is the ID of what the process ran before, or 0.
	ID     uint32 `json:"id"`
	Parent uint32 `json:"parent,omitempty"`
	PID    int32  `json:"pid"`
	UID    uint32 `json:"uid"`
	// CommandLine has a zero byte after each argument. Cut says that it is only the start.
	CommandLine []byte `json:"command_line"`
	Cut         bool   `json:"cut,omitempty"`
}
