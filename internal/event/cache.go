package event

// CacheState says what became of a job's cache.
type CacheState string

// A job with a cache gets one of the first four before its steps, and may get one of the last two after them.
const (
	CacheHit  CacheState = "hit"
	CacheMiss CacheState = "miss"
	// CacheWithheld is a miss although there is a cache, which this job may not read.
	CacheWithheld CacheState = "withheld"
	// CacheOff says that the job's cached paths are ordinary folders.
	CacheOff      CacheState = "off"
	CacheSaved    CacheState = "saved"
	CacheNotSaved CacheState = "not_saved"
)

// Cache is one thing that happened to a job's cache.
type Cache struct {
	State  CacheState `json:"state"`
	Reason string     `json:"reason,omitempty"`
	// Bytes is the room that a stored cache takes, and Commit the one whose job saved it.
	Bytes  int64  `json:"bytes,omitempty"`
	Commit string `json:"commit,omitempty"`
	// Generation names the one stored drive that a hit starts from, or that a save has made.
	Generation string `json:"generation,omitempty"`
	// Private says of a hit that the cache was filled with credentials or from a private network.
	Private bool `json:"private,omitempty"`
	// Skipped has a line for each path that the guest could not cache, in its own words.
	Skipped []string `json:"skipped,omitempty"`
}
