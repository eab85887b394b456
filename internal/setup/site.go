package setup

import (
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/firebreak-ci/firebreak/internal/github"
)

// site serves the form, and takes the browser's return from GitHub.
type site struct {
	token, state string
	form         page
	returns      chan comeback
	// Once closed is, last is what every return is told.
	closed chan struct{}
	last   page
}

// comeback is a code with the right state, whose browser waits to hear how it went.
type comeback struct {
	code  string
	reply chan<- page
}

var (
	errWrongState = errors.New("that address is not from this run of setup; start again from the form")
	errNoCode     = errors.New("that holds no code; paste the whole address that GitHub sent the browser to")
)

func newSite(mux *http.ServeMux) *site {
	s := &site{token: rand.Text(), state: rand.Text(), returns: make(chan comeback), closed: make(chan struct{})}
	for pattern, answer := range map[string]func(*http.Request) page{"GET /setup/{token}": s.showForm, "GET /setup/{token}/done": s.takeReturn} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if !same(r.PathValue("token"), s.token) {
				http.NotFound(w, r)
				return
			}
			answer(r).send(w)
		})
	}
	return s
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (s *site) path() string { return "/setup/" + s.token }

func (s *site) close(last page) {
	s.last = last
	close(s.closed)
}

func (s *site) showForm(*http.Request) page {
	select {
	case <-s.closed:
		return s.last
	default:
		return s.form
	}
}

func (s *site) takeReturn(r *http.Request) page {
	code, err := s.codeIn(r.URL.Query())
	if err != nil {
		return failurePage(err)
	}
	reply := make(chan page, 1)
	select {
	case s.returns <- comeback{code, reply}:
		return <-reply
	case <-s.closed:
		return s.last
	}
}

func (s *site) codeIn(query url.Values) (string, error) {
	switch code := query.Get("code"); {
	case !github.IsCode(code):
		return "", errNoCode
	case !same(query.Get("state"), s.state):
		return "", errWrongState
	default:
		return code, nil
	}
}

// codePasted reads an address or a code alone, which has no state to check: the operator vouches for it.
func (s *site) codePasted(line string) (string, error) {
	if line = strings.Trim(line, "\"'<> "); github.IsCode(line) {
		return line, nil
	}
	line, _, _ = strings.Cut(line, "#")
	query, _ := url.ParseQuery(line[strings.LastIndex(line, "?")+1:])
	return s.codeIn(query)
}

func failurePage(err error) page {
	return page{Heading: "Setup cannot go on from here", Text: "The cause: " + err.Error() + ".", status: http.StatusBadRequest}
}
