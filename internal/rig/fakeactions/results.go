package fakeactions

import (
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"slices"
)

// blob is one log in storage.
type blob struct {
	signature string
	data      []byte
	// kind is empty until the blob has been made. It is sealed by storage, and then reported to the results service.
	kind             string
	sealed, reported bool
}

func (b *blob) finished() string {
	if b == nil || !b.reported {
		return ""
	}
	return string(b.data)
}

// resultsRequest has the fields of every call to the results service.
type resultsRequest struct {
	Plan string `json:"workflow_run_backend_id"`
	Job  string `json:"workflow_job_run_backend_id"`
	// Step is empty for the whole job's log.
	Step  string `json:"step_backend_id"`
	Steps []struct {
		ID                 string `json:"external_id"`
		Name               string
		Number, Conclusion int
	}
}

func readResults(r *http.Request, job *Job) (resultsRequest, error) {
	request, err := decode[resultsRequest](r)
	return request, errors.Join(err, job.is(request.Plan, request.Job))
}

var stepConclusions = map[int]string{2: "success", 3: "failure", 4: "cancelled", 7: "skipped"}

func (s *Service) updateSteps(w http.ResponseWriter, r *http.Request, job *Job) error {
	request, err := readResults(r, job)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, step := range request.Steps {
		job.result.Steps = slices.DeleteFunc(job.result.Steps, func(known StepResult) bool { return known.id == step.ID })
		job.result.Steps = append(job.result.Steps, StepResult{Name: step.Name, Conclusion: stepConclusions[step.Conclusion], id: step.ID, number: step.Number})
	}
	return reply(w, http.StatusOK, object{"ok": true})
}

func (s *Service) signLog(w http.ResponseWriter, r *http.Request, job *Job) error {
	request, err := readResults(r, job)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	log := job.logs[request.Step]
	if log == nil {
		log = &blob{signature: rand.Text()}
		job.logs[request.Step], s.blobs[log.signature] = log, log
	}
	return reply(w, http.StatusOK, object{"logs_url": "https://" + StorageHost + "/logs?sig=" + log.signature, "blob_storage_type": "BLOB_STORAGE_TYPE_AZURE"})
}

// store takes a short log in one piece, and a long one in blocks.
func (s *Service) store(w http.ResponseWriter, r *http.Request) error {
	data, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	query, kind := r.URL.Query(), r.Header.Get("X-Ms-Blob-Type")
	switch log := s.blobs[query.Get("sig")]; {
	case log == nil:
		return refusal{http.StatusForbidden, "the results service did not sign that"}
	case query.Get("comp") == "appendblock" && log.kind == "AppendBlob" && !log.sealed:
		log.data = append(log.data, data...)
	case query.Get("comp") == "seal" && log.kind == "AppendBlob":
		log.sealed = true
		return nil
	case !query.Has("comp") && (kind == "AppendBlob" || kind == "BlockBlob"):
		log.data, log.kind, log.sealed = data, kind, kind == "BlockBlob"
	default:
		return refusal{http.StatusConflict, "that neither makes a blob nor appends to an open one"}
	}
	w.WriteHeader(http.StatusCreated)
	return nil
}

func (s *Service) finishLog(w http.ResponseWriter, r *http.Request, job *Job) error {
	request, err := readResults(r, job)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	log := job.logs[request.Step]
	if log == nil || !log.sealed {
		return errors.New("storage does not have all of that log")
	}
	log.reported = true
	return reply(w, http.StatusOK, object{"ok": true})
}
