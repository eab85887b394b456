package audit

import (
	"time"

	"github.com/firebreak-ci/firebreak/internal/event"
	"github.com/firebreak-ci/firebreak/internal/record"
)

// Attempt says whose record something is from. If the seal cannot be read, only Job and Attempt are known.
type Attempt struct {
	Job          string           `json:"job"`
	Attempt      int              `json:"attempt"`
	Name         string           `json:"name"`
	Repository   string           `json:"repository"`
	RepositoryID int64            `json:"repository_id"`
	Commit       string           `json:"commit"`
	PullRequest  int              `json:"pull_request,omitempty"`
	Branch       string           `json:"branch,omitempty"`
	Author       event.Account    `json:"author"`
	Trust        string           `json:"trust"`
	Began        time.Time        `json:"began"`
	Ended        time.Time        `json:"ended"`
	Conclusion   event.Conclusion `json:"conclusion,omitempty"`
	// Pool is set for a job of GitHub Actions. Its Began is the boot of its runner, which may then have been idle.
	Pool string `json:"pool,omitempty"`
	// Seal is empty for a record that has none yet.
	Seal record.Digest `json:"seal,omitempty"`
}

// Result is one page of a search, newest first.
type Result struct {
	Rows []Row `json:"rows"`
	// Next is the cursor of the next page. It is empty only if nothing was left out.
	Next     string   `json:"next,omitempty"`
	Coverage Coverage `json:"coverage"`
}

// Row is a record that matches, with what made it match.
type Row struct {
	Attempt
	// Denials and BytesUp are those of the whole job.
	Denials int64 `json:"denials"`
	BytesUp int64 `json:"bytes_up"`
	// Hosts are those that match the host and the verdict, if the query has either. MoreHosts says that the list is cut.
	Hosts     []HostUse `json:"hosts,omitempty"`
	MoreHosts bool      `json:"more_hosts,omitempty"`
	// Packages are those that match, if the query names one.
	Packages     []PackageUse `json:"packages,omitempty"`
	MorePackages bool         `json:"more_packages,omitempty"`
	// Log is the first place with the query's text.
	Log *LogMatch `json:"log,omitempty"`
}

// Sighting is a way in which a host came up.
type Sighting string

// The sightings.
const (
	SeenLookup     Sighting = "lookup"
	SeenConnection Sighting = "connection"
	SeenRequest    Sighting = "request"
	// SeenClaimed is a TLS server name or Host header that the job sent on its way to another host.
	SeenClaimed Sighting = "claimed"
	// SeenDropped is the address of a packet that was dropped.
	SeenDropped Sighting = "dropped"
	// SeenDialled is the address that a name led to.
	SeenDialled Sighting = "dialled"
)

// HostUse sums up one job's dealings with a name or an address.
type HostUse struct {
	Host string     `json:"host"`
	Seen []Sighting `json:"seen"`
	// Ports has the first 16.
	Ports []uint16 `json:"ports,omitempty"`
	// Reached says that a connection or a request to the name was allowed, and not just a lookup.
	Reached bool `json:"reached,omitempty"`
	// Allowed and Denied count verdicts on lookups, connections, requests and packets. Reasons are those of the denials.
	Allowed   int64          `json:"allowed"`
	Denied    int64          `json:"denied"`
	Reasons   []event.Reason `json:"reasons,omitempty"`
	BytesUp   int64          `json:"bytes_up"`
	BytesDown int64          `json:"bytes_down"`
	// Seq and Time are those of the first event.
	Seq  int64     `json:"seq"`
	Time time.Time `json:"time"`
}

// PackageUse is a job's first download of a package.
type PackageUse struct {
	Preset  string    `json:"preset"`
	Name    string    `json:"name"`
	Version string    `json:"version"`
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	// Doubt says why this may not be what was asked for, although it cannot be ruled out.
	Doubt string `json:"doubt,omitempty"`
}

// LogMatch is a place in a log.
type LogMatch struct {
	// Line counts from 1.
	Line int64 `json:"line"`
	// Text is the match with what stands around it, with no colour codes and with control characters spelled out.
	Text string `json:"text"`
}

// Coverage says what an answer is worth: the period that it holds for, and the jobs that it could not see into.
type Coverage struct {
	// From is when the oldest record that is kept began, and is absent if there is none. Since and Until of the query narrow both.
	From time.Time `json:"from,omitzero"`
	To   time.Time `json:"to"`
	// Records counts those of that period that fit the query's repository, author, commit and conclusion.
	Records int `json:"records"`
	// Removed counts the records that retention has taken, whatever they held. The newest was sealed at RemovedThrough.
	Removed        int       `json:"removed"`
	RemovedThrough time.Time `json:"removed_through,omitzero"`
	// Unseen counts the records that may hold more than the answer says. A record can have several Reasons.
	Unseen  int        `json:"unseen"`
	Reasons []GapCount `json:"reasons"`
	// Gaps lists those records, the gravest reason first. It is shorter than Unseen if it was cut.
	Gaps []Gap `json:"gaps"`
	// Notes are sentences on what else the asker should know.
	Notes []string `json:"notes,omitempty"`
}

// GapCount is how many records have a reason.
type GapCount struct {
	Reason      GapReason `json:"reason"`
	Explanation string    `json:"explanation"`
	Records     int       `json:"records"`
}

// Gap is a record that an answer could not see all of.
type Gap struct {
	Job        string      `json:"job"`
	Attempt    int         `json:"attempt"`
	Name       string      `json:"name,omitempty"`
	Repository string      `json:"repository,omitempty"`
	Reasons    []GapReason `json:"reasons"`
	// Detail says what is wrong with a record that is damaged or incomplete.
	Detail string `json:"detail,omitempty"`
}

// Exposure is the answer to "who had this package, and what did they do then?".
type Exposure struct {
	// Package is how the question was understood.
	Package PackageSpec `json:"package"`
	// Total counts the exposed jobs. Jobs is one page of them, newest first, and Next the cursor of the next.
	Total int       `json:"total"`
	Jobs  []Exposed `json:"jobs"`
	Next  string    `json:"next,omitempty"`
	// StoredCaches are all the caches that hold the package and that a job could still start from.
	StoredCaches []CacheWritten `json:"stored_caches"`
	Coverage     Coverage       `json:"coverage"`
}

// Exposed is a job that had the package. Packages or Cache says how, and both may.
type Exposed struct {
	Attempt
	// Seq and Time are those of the event from which on it had it.
	Seq          int64          `json:"seq"`
	Time         time.Time      `json:"time"`
	Packages     []PackageUse   `json:"packages,omitempty"`
	MorePackages bool           `json:"more_packages,omitempty"`
	Cache        *CacheRestored `json:"cache,omitempty"`
	// After is absent if the record can no longer be read, which the coverage then says.
	After *Aftermath `json:"after,omitempty"`
}

// Ref names a record.
type Ref struct {
	Job     string `json:"job"`
	Attempt int    `json:"attempt"`
}

// CacheRestored is a cache that held the package.
type CacheRestored struct {
	Generation string `json:"generation,omitempty"`
	// SavedBy wrote it, and FetchedBy downloaded the package, Hops saves ago.
	SavedBy   Ref `json:"saved_by"`
	FetchedBy Ref `json:"fetched_by"`
	Hops      int `json:"hops"`
	// Inferred says that some record on the way names no generation, and was linked by repository, job name and commit.
	Inferred bool `json:"inferred,omitempty"`
	// Doubtful says that what was fetched only may be the package.
	Doubtful bool `json:"doubtful,omitempty"`
}

// Aftermath is what a job did once it had the package.
type Aftermath struct {
	// Hosts has those that were sent the most first. MoreHosts counts those left out.
	Hosts     []HostUse `json:"hosts"`
	MoreHosts int       `json:"more_hosts,omitempty"`
	// BytesUp includes all of each connection that was open at that moment, unless the host saw its requests one by one.
	BytesUp     int64           `json:"bytes_up"`
	Denials     int64           `json:"denials"`
	Credentials []CredentialUse `json:"credentials"`
	Files       []FileWritten   `json:"files"`
	Caches      []CacheWritten  `json:"caches"`
}

// CredentialUse counts the requests to a host that got a credential.
type CredentialUse struct {
	Name     string `json:"name"`
	Host     string `json:"host"`
	Requests int64  `json:"requests"`
}

// FileWritten is a log, a console or a set of artifacts.
type FileWritten struct {
	// Name is the file's in the record, such as "log" or "artifacts.tar".
	Name   string `json:"name"`
	Bytes  int64  `json:"bytes,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	Stored bool   `json:"stored"`
}

// CacheWritten is a cache that an exposed job saved.
type CacheWritten struct {
	// ID is what `firebreak cache` calls it.
	ID         string `json:"id"`
	Generation string `json:"generation,omitempty"`
	Repository string `json:"repository"`
	Name       string `json:"name"`
	SavedBy    Ref    `json:"saved_by"`
	Bytes      int64  `json:"bytes"`
	Stored     bool   `json:"stored"`
}

// FindingKind names what a finding is about.
type FindingKind string

// The kinds.
const (
	DeniedEgress  FindingKind = "denied_egress"
	FirstSeenHost FindingKind = "first_seen_host"
	LargeUpload   FindingKind = "upload_over_budget"
	FullCPU       FindingKind = "full_cpu"
	DamagedRecord FindingKind = "damaged_record"
)

// FindingKinds lists them all.
var FindingKinds = []FindingKind{DeniedEgress, FirstSeenHost, LargeUpload, FullCPU, DamagedRecord}

// Finding is something in a record that is worth a security team's notice.
type Finding struct {
	// ID depends only on the job, the attempt, the kind and the host.
	ID   string      `json:"id"`
	Kind FindingKind `json:"kind"`
	Attempt
	// Seq and Time are those of the event that gave rise to it. For a damaged record they are 0 and when it was sealed.
	Seq     int64     `json:"seq"`
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
	Host    string    `json:"host,omitempty"`
	// Reason and Count are those of denials.
	Reason event.Reason `json:"reason,omitempty"`
	Count  int64        `json:"count,omitempty"`
	// NewToRunner says that no other repository had reached the host either.
	NewToRunner bool  `json:"new_to_runner,omitempty"`
	BytesUp     int64 `json:"bytes_up,omitempty"`
	DurationMS  int64 `json:"duration_ms,omitempty"`
	// MoreHosts is set on the one finding that stands for the hosts past a job's share.
	MoreHosts int `json:"more_hosts,omitempty"`
}

// FindingList is one page of findings, those of the newest record first.
type FindingList struct {
	Findings []Finding `json:"findings"`
	Next     string    `json:"next,omitempty"`
	Coverage Coverage  `json:"coverage"`
}
