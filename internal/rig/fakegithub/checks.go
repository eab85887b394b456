package fakegithub

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// Check is a check run.
type Check struct {
	ID         int64  `json:"-"`
	Repository string `json:"-"`
	// History lists each status that the Check has had.
	History []string `json:"-"`
	// Conclusions lists each conclusion that it has had, and Writes counts the requests that changed it.
	Conclusions []string `json:"-"`
	Writes      int      `json:"-"`

	Name       string    `json:"name"`
	HeadSHA    string    `json:"head_sha"`
	ExternalID string    `json:"external_id"`
	DetailsURL string    `json:"details_url"`
	Status     string    `json:"status"`
	Conclusion string    `json:"conclusion"`
	StartedAt  time.Time `json:"started_at"`
	Output     struct {
		Title       string       `json:"title"`
		Summary     string       `json:"summary"`
		Text        string       `json:"text"`
		Annotations []Annotation `json:"annotations"`
	} `json:"output"`
	Buttons []Button `json:"actions"`
}

// Button is an action on a Check.
type Button struct {
	Label       string `json:"label"`
	Description string `json:"description"`
	Identifier  string `json:"identifier"`
}

// Annotation marks a place in a file.
type Annotation struct {
	Path    string `json:"path"`
	Line    int    `json:"start_line"`
	Column  int    `json:"start_column"`
	Message string `json:"message"`
}

// Checks returns the Checks on a commit, or with "" on all, oldest first.
func (s *Server) Checks(sha string) []Check {
	s.mu.Lock()
	defer s.mu.Unlock()
	var checks []Check
	for _, c := range s.checks {
		if c.HeadSHA == sha || sha == "" {
			checks = append(checks, *c)
		}
	}
	return checks
}

func (s *Server) authorizeChecks(r *http.Request) (*Repository, error) {
	return s.authorize(r, bearer(r), "checks", "write")
}

// with returns the Check as a request would leave it.
func (c Check) with(body []byte) (*Check, error) {
	before := c
	c.Output.Annotations, c.Buttons = nil, slices.Clone(c.Buttons)
	if err := json.Unmarshal(body, &c); err != nil {
		return nil, err
	}
	if c.Status = cmp.Or(c.Status, "queued"); c.Conclusion != "" && before.Conclusion == "" {
		c.Status = "completed"
	}
	if err := checkAnnotations(body); err != nil {
		return nil, err
	}
	switch {
	case c.Name == "":
		return nil, errors.New("the name is empty")
	case len(c.Output.Summary) > 65535 || len(c.Output.Text) > 65535:
		return nil, errors.New("the summary or the text is over 65535 bytes")
	case len(c.Output.Annotations) > 50:
		return nil, errors.New("over 50 annotations in one request")
	case (c.Status == "completed") != (c.Conclusion != ""):
		return nil, errors.New("a Check has a conclusion exactly when it is completed, and cannot go back")
	}
	if c.Writes++; c.Conclusion != "" {
		c.Conclusions = slices.Compact(append(slices.Clone(before.Conclusions), c.Conclusion))
	}
	c.Output.Annotations = slices.Concat(before.Output.Annotations, c.Output.Annotations)
	c.History = slices.Compact(append(slices.Clone(before.History), c.Status))
	return &c, nil
}

func checkAnnotations(body []byte) error {
	var sent struct {
		Output struct {
			Annotations []struct {
				Annotation
				EndLine int    `json:"end_line"`
				Title   string `json:"title"`
			} `json:"annotations"`
		} `json:"output"`
	}
	err := json.Unmarshal(body, &sent)
	for _, a := range sent.Output.Annotations {
		if a.Line < 1 || a.EndLine < a.Line || (a.Column != 0 && a.EndLine != a.Line) || a.Message == "" || len(a.Message) > 64_000 || len(a.Title) > 255 {
			return fmt.Errorf("the annotation on %s:%d breaks a limit", a.Path, a.Line)
		}
	}
	return err
}

func (s *Server) createCheck(r *http.Request, body []byte) (int, json.RawMessage, error) {
	repo, err := s.authorizeChecks(r)
	if err != nil {
		return 0, nil, err
	}
	c, err := Check{ID: 90_000_000_000 + int64(len(s.checks)), Repository: repo.FullName}.with(body)
	if err != nil {
		return 0, nil, err
	}
	if _, err := repo.git("", "cat-file", "-e", c.HeadSHA+"^{commit}"); err != nil {
		return 0, nil, fmt.Errorf("no commit %q", c.HeadSHA)
	}
	s.checks = append(s.checks, c)
	return http.StatusCreated, s.render(c), nil
}

func (s *Server) findCheck(r *http.Request) (*Check, error) {
	repo, err := s.authorizeChecks(r)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(s.checks, func(c *Check) bool {
		return c.Repository == repo.FullName && strconv.FormatInt(c.ID, 10) == r.PathValue("check_run_id")
	})
	if i < 0 {
		return nil, refusal{http.StatusNotFound, "no such Check"}
	}
	return s.checks[i], nil
}

func (s *Server) getCheck(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	c, err := s.findCheck(r)
	if err != nil {
		return 0, nil, err
	}
	return http.StatusOK, s.render(c), nil
}

func (s *Server) updateCheck(r *http.Request, body []byte) (int, json.RawMessage, error) {
	c, err := s.findCheck(r)
	if err != nil {
		return 0, nil, err
	}
	changed, err := c.with(body)
	if err != nil {
		return 0, nil, err
	}
	*c = *changed
	return http.StatusOK, s.render(c), nil
}

func (s *Server) listChecks(r *http.Request, _ []byte) (int, json.RawMessage, error) {
	repo, err := s.authorizeChecks(r)
	if err != nil {
		return 0, nil, err
	}
	runs := []json.RawMessage{}
	for _, c := range slices.Backward(s.checks) {
		if c.Repository == repo.FullName && c.HeadSHA == r.PathValue("ref") && c.Name == cmp.Or(r.FormValue("check_name"), c.Name) {
			runs = append(runs, s.render(c))
		}
	}
	page, _ := strconv.Atoi(cmp.Or(r.FormValue("page"), "1"))
	size, _ := strconv.Atoi(cmp.Or(r.FormValue("per_page"), "30"))
	shown := runs[min((page-1)*size, len(runs)):min(page*size, len(runs))]
	return http.StatusOK, fmt.Appendf(nil, `{"total_count":%d,"check_runs":%s}`, len(runs), encode(shown)), nil
}

func (s *Server) render(c *Check) json.RawMessage {
	var conclusion *string
	if c.Conclusion != "" {
		conclusion = &c.Conclusion
	}
	return fmt.Appendf(nil, `{"id":%d,"node_id":"C","head_sha":%s,"name":%s,"external_id":%s,"status":%q,"conclusion":%s,
		"url":%q,"html_url":null,"details_url":null,"started_at":null,"completed_at":null,"check_suite":{"id":1},"app":null,"pull_requests":[],
		"output":{"title":%s,"summary":%s,"text":%s,"annotations_count":%d,"annotations_url":%[7]q}}`,
		c.ID, encode(c.HeadSHA), encode(c.Name), encode(c.ExternalID), c.Status, encode(conclusion),
		s.URL, encode(c.Output.Title), encode(c.Output.Summary), encode(c.Output.Text), len(c.Output.Annotations))
}
