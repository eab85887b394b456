package guest

// ExportRoot asks for a tar archive of the root file system, on stdout, without what the agent had changed by the time of MarkRoot.
// It ends every other process.
type ExportRoot struct {
	// Mirrors are the URLs that Attach gave.
	Mirrors []string `json:"mirrors,omitempty"`
}
