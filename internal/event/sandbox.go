package event

// SandboxTrigger is the Trigger of a sandbox's record.
const SandboxTrigger = "sandbox"

// Sandbox says who made a sandbox, and what of the host it was given.
type Sandbox struct {
	Actor     string  `json:"actor"`
	Directory string  `json:"directory"`
	Mounts    []Mount `json:"mounts,omitempty"`
	// Secrets are the places that were copied only because the user insisted.
	Secrets []string `json:"secrets,omitempty"`
}

// Mount is a folder of the host, and where the VM has its copy.
type Mount struct {
	Directory string `json:"directory"`
	At        string `json:"at"`
}

// Tool is something that a sandbox can be asked to do.
type Tool string

// The tools.
const (
	ToolExec   Tool = "exec"
	ToolRead   Tool = "read_file"
	ToolWrite  Tool = "write_file"
	ToolEdit   Tool = "edit_file"
	ToolDiff   Tool = "diff"
	ToolOpenPR Tool = "open_pr"
)

// Asked is the verdict on a Call that is not carried out until it is made again with a person's answer.
const Asked Verdict = "asked"

// Call is the host's verdict on what a sandbox was asked to do. An allowed one is recorded before anything is done, and a Returned follows it.
type Call struct {
	Tool    Tool    `json:"tool"`
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason,omitempty"`
	// An exec has a Script for the shell, or a Command.
	Script  string   `json:"script,omitempty"`
	Command []string `json:"command,omitempty"`
	// Path is the file, or the folder in which a command runs.
	Path string `json:"path,omitempty"`
	// Size and SHA256 are those of a file to write, or of a pull request's patch.
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	// The rest is for open_pr. A patch that is refused is left out.
	Title  string `json:"title,omitempty"`
	Body   string `json:"body,omitempty"`
	Branch string `json:"branch,omitempty"`
	Patch  []byte `json:"patch,omitempty"`
}

// Returned ends an allowed Call.
type Returned struct {
	// Size and SHA256 are those of the file that was read or edited, or of the patch.
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	// URL is the pull request's.
	URL   string `json:"url,omitempty"`
	Error string `json:"error,omitempty"`
}
