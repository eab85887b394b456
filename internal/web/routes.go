package web

import (
	"net/http"
	"reflect"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/audit"
	"github.com/firebreak-ci/firebreak/internal/web/api"
	"github.com/firebreak-ci/firebreak/internal/web/ui"
)

const (
	apiRoot = "/api/v1/"
	jobRoot = apiRoot + "jobs/{id}"
)

// Route is one row of the table. Nothing is served but through it, and only to a caller that has its Need.
type Route struct {
	// Method GET covers HEAD. Path is a pattern of http.ServeMux.
	Method, Path string
	Need         access.Need

	// about and takes, the names of its parameters, are for the OpenAPI document too.
	about, takes string
	handler
}

// handler answers a call that has passed the gate. It has the type of its JSON, or the media type of what else it gives.
type handler struct {
	serve func(*call) error
	json  reflect.Type
	media string
	// body is the type of the JSON that it takes, if it takes any.
	body reflect.Type
}

func (r Route) parameters() []string {
	if r.Need.AboutJob() {
		return strings.Fields("attempt " + r.takes)
	}
	return strings.Fields(r.takes)
}

const auditFilters = "host package version repository author commit verdict conclusion since until text kind limit cursor all_gaps"

// Routes returns the table.
func Routes() []Route {
	const get, post = http.MethodGet, http.MethodPost
	return []Route{
		{get, "/{$}", access.Anyone, "", "", page(ui.Page)},
		{get, "/jobs/{id}", access.Anyone, "", "", page(ui.Page)},
		{get, "/audit", access.Anyone, "", "", page(ui.Page)},
		{get, "/hosts", access.Anyone, "", "", page(ui.Page)},
		{get, "/signin", access.Anyone, "", "", page(ui.Page)},
		{get, "/static/{file...}", access.Anyone, "", "", page(ui.Static)},

		{get, "/auth/github", access.Anyone, "", "", byGate((*access.Gate).ServeSignIn)},
		{get, "/auth/callback", access.Anyone, "", "", byGate((*access.Gate).ServeCallback)},
		{post, "/auth/token", access.Anyone, "", "", byGate((*access.Gate).ServeToken)},
		{post, "/auth/signout", access.Anyone, "", "", byGate((*access.Gate).ServeSignOut)},
		{get, apiRoot + "me", access.Anyone, "The caller", "", handler{serve: byGate((*access.Gate).ServeMe).serve, json: reflect.TypeFor[access.Me]()}},
		{get, apiRoot + "openapi.json", access.Anyone, "This description", "", describer()},

		{get, apiRoot + "jobs", access.SignedIn, "List jobs, newest first",
			"repository state conclusion name branch pull_request author commit limit cursor", gives((*call).listJobs)},
		{get, jobRoot, access.ViewJob, "One job, with one attempt in full", "", gives((*call).showJob)},
		{get, jobRoot + "/stream", access.ViewJob, "Follow a job", "", handler{serve: (*call).stream, media: eventStream}},
		{get, jobRoot + "/lines", access.ViewJob, "Lines of the log, as styled text", "from count", gives((*call).logLines)},
		{get, jobRoot + "/lines/search", access.ViewJob, "Search the log", "q from limit", gives((*call).searchLog)},
		{get, jobRoot + "/log", access.ViewJob, "Download the log's bytes", "", handler{serve: (*call).downloadLog, media: plainText}},
		{get, jobRoot + "/network", access.ViewJob, "What the job reached, and tried to", "", gives((*call).network)},

		{get, jobRoot + "/console", access.ReadRepository, "Lines of the VM's console", "from count", gives((*call).consoleLines)},
		{get, jobRoot + "/console.txt", access.ReadRepository, "Download the console's bytes", "", handler{serve: (*call).downloadConsole, media: plainText}},
		{get, jobRoot + "/events", access.ReadRepository, "The events, as they were recorded", "from limit", gives((*call).events)},
		{get, jobRoot + "/processes", access.ReadRepository, "What the guest claims to have run", "", gives((*call).processes)},
		{get, jobRoot + "/record", access.ReadRepository, "The seal, and a verification of the record", "", gives((*call).record)},
		{get, jobRoot + "/record.tar.gz", access.ReadRepository, "Download the record", "", handler{serve: (*call).downloadRecord, media: anyBytes}},
		{get, jobRoot + "/findings", access.ReadRepository, "The attempt's findings", "", gives((*call).jobFindings)},
		{get, jobRoot + "/artifacts", access.ReadRepository, "List the artifacts", "from limit", gives((*call).listArtifacts)},
		{get, jobRoot + "/artifacts/file", access.ReadRepository, "Download one artifact", "index name", handler{serve: (*call).downloadArtifact, media: anyBytes}},
		{get, jobRoot + "/artifacts.tar", access.ReadRepository, "Download the artifacts, unchecked", "", handler{serve: (*call).downloadArtifacts, media: anyBytes}},

		{post, jobRoot + "/cancel", access.WriteRepository, "Cancel a queued or running job", "", does((*call).cancel, nil)},
		{post, jobRoot + "/retry", access.WriteRepository, "Run a completed job again", "", does((*call).retry, nil)},
		{post, jobRoot + "/approve", access.WriteRepository, "Grant what a job asks for, for its commit alone", "", does((*call).approve, reflect.TypeFor[api.Approval]())},

		{get, apiRoot + "audit/search", access.Audit, "Search all records", auditFilters + " format", table("search", (*audit.Index).Search, resultEnds)},
		{get, apiRoot + "audit/exposure", access.Audit, "The jobs that had a package, and what followed", auditFilters, asks((*audit.Index).SearchExposure)},
		{get, apiRoot + "audit/findings", access.Audit, "The findings of all records", auditFilters + " format", table("findings", (*audit.Index).SearchFindings, findingsEnds)},
		{get, apiRoot + "audit/log", access.Audit, "The ledger, newest first", "before limit", gives((*call).ledgerPage)},
		{get, apiRoot + "audit/key", access.Audit, "The keys that verify seals", "", gives((*call).keys)},
		{get, apiRoot + "hosts", access.Audit, "Hosts, pools, the queue and delivery to SIEMs", "", gives((*call).hosts)},
	}
}

func page(h http.Handler) handler {
	return handler{serve: func(c *call) error {
		h.ServeHTTP(c.w, c.r)
		return nil
	}}
}

// gives answers with what read returns. For a job, it asks the gate again after reading
// and before sending: a job stops being public just before something private can get into its files.
func gives[T any](read func(*call) (T, error)) handler {
	return handler{json: reflect.TypeFor[T](), serve: func(c *call) error {
		var body []byte
		value, err := read(c)
		if err == nil {
			err = c.share.drawing.do(c.ctx(), func() (err error) {
				body, err = encode(value)
				return err
			})
		}
		if err == nil && c.job != nil {
			err = c.stillAllowed()
		}
		if err == nil {
			writeEncoded(c.w, http.StatusOK, body)
		}
		return err
	}}
}

// does answers a request that changes something.
func does(act func(*call) (api.Done, error), body reflect.Type) handler {
	return handler{body: body, json: reflect.TypeFor[api.Done](), serve: func(c *call) error {
		done, err := act(c)
		if err != nil {
			return err
		}
		return writeJSON(c.w, http.StatusOK, done)
	}}
}
