package event

// Access says what a job was given beyond its rules. It comes before any of the job's code runs.
type Access struct {
	// Registries are what its presets came to, under the ceiling.
	Registries []Registry `json:"registries,omitempty"`
	// Credentials are the names of those that the host may add to its requests.
	Credentials []string `json:"credentials,omitempty"`
	// Authority is the SHA-256 of the certificate that was made for the job, if it has inspected hosts.
	Authority string `json:"authority,omitempty"`
}

// Registry is one address of a preset.
type Registry struct {
	Preset string `json:"preset"`
	URL    string `json:"url"`
	// Mirror says that the address is not the one that the image's own client would use.
	Mirror bool `json:"mirror,omitempty"`
}

// Request is the verdict on one request of an inspected connection. An allowed one
// is recorded before any of it is sent, and is followed by a Reply with the same ID.
type Request struct {
	ID         int64  `json:"id"`
	Connection int64  `json:"connection"`
	Host       string `json:"host"`
	Port       uint16 `json:"port"`
	Method     string `json:"method"`
	// Path has no query, and is cut at 256 bytes.
	Path    string  `json:"path"`
	Verdict Verdict `json:"verdict"`
	Reason  Reason  `json:"reason"`
	// Rule is the host of the rule that allowed it. Preset is set instead where a preset allowed or refused it.
	Rule   string `json:"rule,omitempty"`
	Preset string `json:"preset,omitempty"`
	// Link says that the registry named this exact URL, in a redirect or as a file.
	Link bool `json:"link,omitempty"`
	// Credential names the one that the host added. Stripped says that the job's own were left out.
	Credential string `json:"credential,omitempty"`
	Stripped   bool   `json:"stripped,omitempty"`
	// Claimed is the Host header, where it differed from Host.
	Claimed string `json:"claimed,omitempty"`
}

// Reply ends an allowed request. Its bytes are part of those of its connection.
type Reply struct {
	ID        int64 `json:"id"`
	Status    int   `json:"status,omitempty"`
	BytesUp   int64 `json:"bytes_up"`
	BytesDown int64 `json:"bytes_down"`
	// Masked says that the reply held a credential, which the guest did not get.
	Masked bool `json:"masked,omitempty"`
	// Refused is set where the proxy ended the exchange for a reason that appeared after the verdict.
	Refused Reason `json:"refused,omitempty"`
	Error   string `json:"error,omitempty"`
}

// Package is one that a registry has begun to send through a preset.
type Package struct {
	Request int64  `json:"request,omitempty"`
	Preset  string `json:"preset"`
	Name    string `json:"name"`
	Version string `json:"version"`
}

// Denial returns the reason for which e kept something from leaving the VM, or "".
// A question that clients ask in passing is no denial.
func (e Event) Denial() Reason {
	switch {
	case e.Lookup != nil && e.Lookup.Verdict == Denied && !e.Lookup.Probe:
		return e.Lookup.Reason
	case e.Connection != nil && e.Connection.Verdict == Denied:
		return e.Connection.Reason
	case e.Request != nil && e.Request.Verdict == Denied:
		return e.Request.Reason
	case e.Closed != nil:
		return e.Closed.Refused
	case e.Reply != nil:
		return e.Reply.Refused
	case e.Drop != nil:
		return ReasonPacketProtocol
	case e.Limit != nil && e.Limit.Setting == NetworkEventsLimit:
		return ReasonEventLimit
	default:
		return ""
	}
}
