package audit

// GapReason says why an answer could not see all of a record.
type GapReason string

// The reasons.
const (
	GapMismatch     GapReason = "seal_mismatch"
	GapUnreadable   GapReason = "unreadable"
	GapNotRead      GapReason = "not_read"
	GapIncomplete   GapReason = "incomplete"
	GapUnsealed     GapReason = "unsealed"
	GapEventsCut    GapReason = "events_cut"
	GapLogMismatch  GapReason = "log_mismatch"
	GapLogRemoved   GapReason = "log_removed"
	GapLogCut       GapReason = "log_cut"
	GapLogMissing   GapReason = "log_missing"
	GapNameCut      GapReason = "name_cut"
	GapNoLogin      GapReason = "login_unknown"
	GapNoAddress    GapReason = "address_unknown"
	GapUnnamed      GapReason = "download_unnamed"
	GapPackets      GapReason = "packets_undescribed"
	GapECH          GapReason = "ech"
	GapCacheUnknown GapReason = "cache_unknown"
	GapCacheUnseen  GapReason = "cache_unseen"
	GapPassedTLS    GapReason = "tls_passed_through"
	GapOpaque       GapReason = "opaque_connection"
	GapNoPreset     GapReason = "download_without_preset"
	GapFronting     GapReason = "fronting_possible"
)

// gapReasons has the gravest first.
var gapReasons = []struct {
	reason      GapReason
	explanation string
}{
	{GapMismatch, "the record does not match its seal, so nothing in it was used"},
	{GapUnreadable, "the record cannot be read"},
	{GapNotRead, "the record is not in the index yet"},
	{GapNoLogin, "the record has its author's id and no login, so it may be this author's; ask by the id"},
	{GapIncomplete, "the record was sealed as incomplete"},
	{GapUnsealed, "the job is running or its record has no seal yet, so it was read as far as it goes"},
	{GapEventsCut, "the job reached limits.network_events, and what was denied after that is not recorded"},
	{GapLogMismatch, "the log does not match the seal, or cannot be read"},
	{GapLogRemoved, "retention has removed the log"},
	{GapLogMissing, "the log of an Actions job could not be had from GitHub, or not all of it"},
	{GapLogCut, "the log was cut at limits.log"},
	{GapNameCut, "a name that was denied was too long to record whole"},
	{GapPackets, "packets were dropped too fast to note their addresses"},
	{GapNoAddress, "the address of a server is not on the record, as behind egress.proxy; ask by its name"},
	{GapUnnamed, "the path, name or version of a download was too long to record whole"},
	{GapECH, "a TLS hello offered Encrypted Client Hello, which can name another host of the same server"},
	{GapCacheUnknown, "it restored a cache that goes back to a job with no record here"},
	{GapCacheUnseen, "it restored a cache that goes back to a job whose downloads were not all seen"},
	{GapPassedTLS, "TLS was passed through under a plain rule, unread"},
	{GapOpaque, "a connection was neither TLS nor HTTP"},
	{GapNoPreset, "it made requests outside any preset, where packages are not recognised"},
	{GapFronting, "TLS was passed through unread, and a server that has several hosts may have been asked for another"},
}

// Explain returns the reason as a phrase for people.
func (r GapReason) Explain() string {
	for _, known := range gapReasons {
		if known.reason == r {
			return known.explanation
		}
	}
	return string(r)
}
