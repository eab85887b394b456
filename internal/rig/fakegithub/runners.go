package fakegithub

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"slices"
	"strings"
)

// Runner is a registration, as it was when it was returned.
type Runner struct {
	ID   int64
	Name string
	// Scope is "org" or "owner/name", in lower case.
	Scope  string
	Group  int64
	Labels []string
	Online bool
	// Job is the id of the job that it has, or 0.
	Job int64
}

// Busy reports whether it has a job.
func (r Runner) Busy() bool { return r.Job != 0 }

// SetJITConfig sets what makes a new runner's encoded_jit_config. That may call the server, and its calls may overlap.
func (s *Server) SetJITConfig(configure func(Runner) string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions.configure = configure
}

// EncodeJITConfig packs files, by their names, as GitHub does.
func EncodeJITConfig(files map[string][]byte) string {
	return base64.StdEncoding.EncodeToString(encode(files))
}

func exampleConfig(r Runner) string {
	key, _ := sharedKey() // Start has seen its error
	return EncodeJITConfig(map[string][]byte{
		".runner": fmt.Appendf(nil, `{"AgentId":"%d","AgentName":%s,"PoolId":"%d","Ephemeral":"True","WorkFolder":"_work","UseV2Flow":"True",`+
			`"ServerUrl":"https://pipelines.actions.example.test/","ServerUrlV2":"https://broker.actions.example.test/","GitHubUrl":%s}`,
			r.ID, encode(r.Name), r.Group, encode("https://github.example.test/"+r.Scope)),
		".credentials": fmt.Appendf(nil, `{"Scheme":"OAuth","Data":{"ClientId":"runner-%d","AuthorizationUrl":"https://token.actions.example.test/"}}`, r.ID),
		".credentials_rsaparams": encode(map[string][]byte{
			"modulus": key.N.Bytes(), "exponent": big.NewInt(int64(key.E)).Bytes(), "d": key.D.Bytes(), "p": key.Primes[0].Bytes(), "q": key.Primes[1].Bytes(),
			"dp": key.Precomputed.Dp.Bytes(), "dq": key.Precomputed.Dq.Bytes(), "inverseQ": key.Precomputed.Qinv.Bytes(),
		}),
	})
}

// AddRunner registers a runner that no client asked for, such as somebody else's. Its group is the default one unless it names another.
func (s *Server) AddRunner(r Runner) Runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.actions.add(r)
}

func (a *actions) add(r Runner) Runner {
	defer a.announce()
	r.ID, r.Scope, r.Group = a.nextID(), strings.ToLower(r.Scope), cmp.Or(r.Group, DefaultGroup)
	a.runners = append(a.runners, new(r))
	return r
}

// Runners returns the registrations of every scope, oldest first.
func (s *Server) Runners() []Runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return copies(s.actions.runners)
}

func copies[T any](of []*T) (all []T) {
	for _, item := range of {
		all = append(all, *item)
	}
	return all
}

// Runner returns a registration, if it is still there.
func (s *Server) Runner(id int64) (Runner, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.actions.runner(id); r != nil {
		return *r, true
	}
	return Runner{}, false
}

func (a *actions) runner(id int64) *Runner {
	if i := slices.IndexFunc(a.runners, func(r *Runner) bool { return r.ID == id }); i >= 0 {
		return a.runners[i]
	}
	return nil
}

// SetOnline says whether a runner is listening, and reports whether it is still registered.
func (s *Server) SetOnline(id int64, online bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.actions.runner(id)
	if r != nil && r.Online != online {
		r.Online = online
		s.actions.announce()
	}
	return r != nil
}

// RemoveRunner drops a registration, busy or not, as an administrator can.
func (s *Server) RemoveRunner(id int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.actions.remove(id)
}

func (a *actions) remove(id int64) {
	a.runners = slices.DeleteFunc(a.runners, func(r *Runner) bool { return r.ID == id })
	a.announce()
}

func (r Runner) render() json.RawMessage {
	status, labels := "offline", []json.RawMessage{}
	if r.Online {
		status = "online"
	}
	for _, label := range r.Labels {
		labels = append(labels, fmt.Appendf(nil, `{"name":%s}`, encode(label)))
	}
	return fmt.Appendf(nil, `{"id":%d,"name":%s,"runner_group_id":%d,"os":"unknown","status":%q,"busy":%t,"ephemeral":true,"labels":%s}`,
		r.ID, encode(r.Name), r.Group, status, r.Busy(), encode(labels))
}

func (s *Server) registerRunner(_ *http.Request, scope string, body []byte) (int, json.RawMessage, error) {
	var asked struct {
		Name   string   `json:"name"`
		Group  int64    `json:"runner_group_id"`
		Labels []string `json:"labels"`
	}
	if err := json.Unmarshal(body, &asked); err != nil || asked.Name == "" || len(asked.Name) > 64 || len(asked.Labels) == 0 || len(asked.Labels) > 100 {
		return 0, nil, errors.New("a runner needs a name of up to 64 characters, and 1 to 100 labels")
	}
	if _, ok := s.actions.group(scope, asked.Group); !ok {
		return 0, nil, refusal{http.StatusNotFound, "no such runner group"}
	}
	if slices.ContainsFunc(s.actions.runners, func(r *Runner) bool { return r.Scope == scope && strings.EqualFold(r.Name, asked.Name) }) {
		return 0, nil, refusal{http.StatusConflict, "a runner of that name exists"}
	}
	runner, configure := s.actions.add(Runner{Name: asked.Name, Scope: scope, Group: asked.Group, Labels: asked.Labels}), s.actions.configure
	s.mu.Unlock()
	defer s.mu.Lock()
	return http.StatusCreated, fmt.Appendf(nil, `{"runner":%s,"encoded_jit_config":%s}`, runner.render(), encode(configure(runner))), nil
}

func (s *Server) listRunners(r *http.Request, scope string, _ []byte) (int, json.RawMessage, error) {
	listed := slices.DeleteFunc(copies(s.actions.runners), func(runner Runner) bool {
		return runner.Scope != scope || runner.Name != cmp.Or(r.FormValue("name"), runner.Name)
	})
	return page(s, r, "runners", listed, Runner.render)
}

func (s *Server) getRunner(r *http.Request, scope string, _ []byte) (int, json.RawMessage, error) {
	runner := s.actions.runner(number(r, "runner_id"))
	if runner == nil || runner.Scope != scope {
		return 0, nil, errAbsent
	}
	return http.StatusOK, runner.render(), nil
}

func (s *Server) deleteRunner(r *http.Request, scope string, _ []byte) (int, json.RawMessage, error) {
	switch runner := s.actions.runner(number(r, "runner_id")); {
	case runner == nil || runner.Scope != scope:
		return 0, nil, errAbsent
	case runner.Busy():
		return 0, nil, withdrawn{refusal{http.StatusUnprocessableEntity, "the runner is still running a job"}}
	default:
		s.actions.remove(runner.ID)
		return http.StatusNoContent, nil, nil
	}
}
