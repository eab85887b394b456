package fakeactions

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
)

// longPoll is how long a request for a message waits for one.
const longPoll = 50 * time.Second

func (s *Service) openSession(w http.ResponseWriter, r *http.Request, caller *runner) error {
	session, err := decode[struct {
		Agent struct {
			ID   int64
			Name string
		}
	}](r)
	if err != nil {
		return err
	}
	if session.Agent.ID != caller.id || session.Agent.Name != caller.name {
		return refusal{http.StatusForbidden, "the token is another runner's"}
	}
	id := uuid.NewString()
	s.mu.Lock()
	taken := caller.session != ""
	if !taken {
		caller.session = id
	}
	s.mu.Unlock()
	if taken {
		return refusal{http.StatusConflict, "the runner has a session already"}
	}
	s.hub.SetOnline(caller.id, true)
	return reply(w, http.StatusOK, object{"sessionId": id})
}

func (s *Service) closeSession(_ http.ResponseWriter, _ *http.Request, caller *runner) error {
	s.mu.Lock()
	caller.session = ""
	s.mu.Unlock()
	s.hub.SetOnline(caller.id, false)
	return nil
}

func (s *Service) nextMessage(w http.ResponseWriter, r *http.Request, caller *runner) error {
	for start := time.Now(); time.Since(start) < longPoll && r.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
		s.mu.Lock()
		session, busy := caller.session, caller.job != nil
		s.mu.Unlock()
		switch {
		case session != r.FormValue("sessionId"):
			return errors.New("that is not the runner's session")
		case busy: // it goes on asking, in case its job is cancelled
		case s.outdated.Load():
			return brokerError(w, http.StatusForbidden, "RunnerVersionTooOld", fmt.Sprintf("Runner version v%s is deprecated and cannot receive messages.", r.FormValue("runnerVersion")))
		case !s.registered(caller):
			return brokerError(w, http.StatusNotFound, "RunnerNotFound", "The runner has been removed.")
		default:
			if job := s.assign(caller); job != nil {
				offer := encode(object{"runner_request_id": job.id, "run_service_url": "https://" + runHost + "/"})
				return reply(w, http.StatusOK, object{"messageId": 1, "messageType": "RunnerJobRequest", "body": string(offer)})
			}
		}
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func brokerError(w http.ResponseWriter, status int, kind, message string) error {
	return reply(w, status, object{"source": "actions-broker-listener", "statusCode": status, "errorKind": kind, "errorMessage": message})
}
