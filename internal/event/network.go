package event

// Verdict is the host's decision on one attempt to reach the outside.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allowed"
	Denied  Verdict = "denied"
)

// Reason says why a verdict is what it is.
type Reason string

// The reasons. Only ReasonRule goes with Allowed.
const (
	ReasonRule           Reason = "rule"
	ReasonNoRule         Reason = "no_rule"
	ReasonPort           Reason = "port_not_allowed"
	ReasonNetworkOff     Reason = "network_off"
	ReasonHeld           Reason = "not_admitted"
	ReasonBadName        Reason = "invalid_name"
	ReasonLiteral        Reason = "ip_literal"
	ReasonNoName         Reason = "missing_name"
	ReasonMismatch       Reason = "name_mismatch"
	ReasonProtocol       Reason = "bad_protocol"
	ReasonPrivate        Reason = "private_address"
	ReasonNameLimit      Reason = "name_limit"
	ReasonTooManyOpen    Reason = "connection_limit"
	ReasonPacketProtocol Reason = "not_tcp"
	ReasonEventLimit     Reason = "event_limit"
	ReasonUpload         Reason = "upload_limit"
	ReasonMethod         Reason = "method_not_allowed"
	ReasonPath           Reason = "path_not_allowed"
	ReasonAmbiguousPath  Reason = "ambiguous_path"
	ReasonBody           Reason = "body_not_allowed"
	ReasonUpgrade        Reason = "upgrade_not_allowed"
	ReasonUnmaskable     Reason = "unmaskable"
	ReasonCertificate    Reason = "bad_certificate"
	ReasonReadOnly       Reason = "read_only"
	ReasonNotDownload    Reason = "not_a_download"
	ReasonNotLinked      Reason = "not_linked"
)

var explanations = map[Reason]string{
	ReasonRule:           "a rule allows it",
	ReasonNoRule:         "no rule allows this host",
	ReasonPort:           "no rule allows this port",
	ReasonNetworkOff:     "the network was turned off for this step",
	ReasonHeld:           "until its job is admitted, a runner reaches only GitHub",
	ReasonBadName:        "not a valid host name",
	ReasonLiteral:        "connections go by name, not by address",
	ReasonNoName:         "the client sent no TLS server name or Host header",
	ReasonMismatch:       "the TLS server name or Host header is not the name that was looked up",
	ReasonProtocol:       "not well-formed TLS or HTTP/1",
	ReasonPrivate:        "it resolves to a private or reserved address, which only the operator can permit",
	ReasonNameLimit:      "the job has looked up too many names",
	ReasonTooManyOpen:    "the job has too many open connections",
	ReasonPacketProtocol: "only TCP and DNS leave the VM",
	ReasonEventLimit:     "the job has caused too many network events",
	ReasonUpload:         "the job has sent as much as it may",
	ReasonMethod:         "no rule allows this method",
	ReasonPath:           "no rule allows this path",
	ReasonAmbiguousPath:  "servers disagree on where this path leads",
	ReasonBody:           "a GET or HEAD request may have no body",
	ReasonUpgrade:        "an inspected connection may not change to another protocol",
	ReasonUnmaskable:     "a credential could not be masked in a range, or in that encoding",
	ReasonCertificate:    "the server's certificate is not valid for its name; the operator can add an authority with egress.ca_files",
	ReasonReadOnly:       "a preset only downloads",
	ReasonNotDownload:    "it is not among the downloads that the preset covers",
	ReasonNotLinked:      "the registry has not named this exact URL",
}

// Explain returns the reason as a phrase for people.
func (r Reason) Explain() string {
	if s, ok := explanations[r]; ok {
		return s
	}
	return string(r)
}

// Lookup is one DNS question from the guest.
type Lookup struct {
	Host    string  `json:"host"`
	Type    string  `json:"type"`
	Verdict Verdict `json:"verdict"`
	Reason  Reason  `json:"reason"`
	Rule    string  `json:"rule,omitempty"`
	// Link is set in place of Rule where only a URL that a registry has named allows the name.
	Link bool `json:"link,omitempty"`
	// Probe marks a question that clients ask in passing, such as SRV or PTR,
	// and which no rule could turn into a connection.
	Probe bool `json:"probe,omitempty"`
}

// Protocol is what the proxy saw on a connection.
type Protocol string

// The protocols. Inside Opaque the proxy sees nothing, nor inside TLS unless the connection is inspected.
const (
	TLS    Protocol = "tls"
	HTTP   Protocol = "http"
	Opaque Protocol = "opaque"
)

// Connection is the verdict on one TCP connection. An allowed one is recorded
// before its name is resolved, and is followed by a Closed with the same ID.
type Connection struct {
	ID      int64   `json:"id"`
	Host    string  `json:"host"`
	Port    uint16  `json:"port"`
	Verdict Verdict `json:"verdict"`
	Reason  Reason  `json:"reason"`
	Rule    string  `json:"rule,omitempty"`
	// Wildcard says that the job chose part of a name that the host then resolved.
	Wildcard bool `json:"wildcard,omitempty"`
	// Inspected says that the host judges each request, and has ended any TLS itself.
	Inspected bool `json:"inspected,omitempty"`
	// Link says that no rule allows the host, and only URLs that a registry has named can be had from it.
	Link bool `json:"link,omitempty"`
	// Claimed is the TLS server name or Host header, where it differed from Host.
	Claimed string `json:"claimed,omitempty"`
}

// Closed ends an allowed connection.
type Closed struct {
	ID        int64    `json:"id"`
	Protocol  Protocol `json:"protocol,omitempty"`
	Address   string   `json:"address,omitempty"` // what the host dialled
	Private   bool     `json:"private,omitempty"` // the operator has pinned that address, or granted its network
	ECH       bool     `json:"ech,omitempty"`     // the hello offered Encrypted Client Hello, real or dummy
	BytesUp   int64    `json:"bytes_up"`
	BytesDown int64    `json:"bytes_down"`
	// Refused is set where the proxy ended the connection for a reason that appeared after the verdict.
	Refused Reason `json:"refused,omitempty"`
	Claimed string `json:"claimed,omitempty"`
	Error   string `json:"error,omitempty"`
}

// Drop counts packets that the namespace discarded. Without Protocol and
// Address it counts those that came too fast to be described one by one.
type Drop struct {
	Protocol string `json:"protocol,omitempty"`
	Address  string `json:"address,omitempty"`
	Port     uint16 `json:"port,omitempty"`
	Packets  int64  `json:"packets"`
}
