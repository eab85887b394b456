package record

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

const (
	payloadType   = "application/vnd.in-toto+json"
	statementType = "https://in-toto.io/Statement/v1"
	// PredicateType has the version of the format in it.
	PredicateType = "https://github.com/firebreak-ci/firebreak/record/v1"
)

// Statement is what a seal says.
type Statement struct {
	Files     []File    `json:"files"`
	Predicate Predicate `json:"predicate"`
}

// File returns one of the files, if the seal covers it.
func (s Statement) File(name Name) (File, bool) {
	if i := slices.IndexFunc(s.Files, func(f File) bool { return f.Name == name }); i >= 0 {
		return s.Files[i], true
	}
	return File{}, false
}

// inToto is a Statement as it is signed.
type inToto struct {
	Type          string    `json:"_type"`
	Subject       []subject `json:"subject"`
	PredicateType string    `json:"predicateType"`
	Predicate     Predicate `json:"predicate"`
}

type subject struct {
	Name   Name `json:"name"`
	Digest struct {
		SHA256 string `json:"sha256"`
	} `json:"digest"`
	Annotations struct {
		Size int64 `json:"size"`
	} `json:"annotations"`
}

// envelope is DSSE's.
type envelope struct {
	PayloadType string      `json:"payloadType"`
	Payload     []byte      `json:"payload"`
	Signatures  []signature `json:"signatures"`
}

type signature struct {
	// KeyID stays empty: DSSE libraries each derive their own, and pass over a signature that has another.
	KeyID string `json:"keyid"`
	Sig   []byte `json:"sig"`
}

// signed returns DSSE's pre-authentication encoding. No checkpoint starts like it, so one key can sign both.
func (e envelope) signed() []byte {
	return fmt.Appendf(nil, "DSSEv1 %d %s %d %s", len(e.PayloadType), e.PayloadType, len(e.Payload), e.Payload)
}

func (e envelope) signedBy(key PublicKey) bool {
	return len(e.Signatures) == 1 && ed25519.Verify(key[:], e.signed(), e.Signatures[0].Sig)
}

// Sign returns the bytes of a seal.
func (s Statement) Sign(key ed25519.PrivateKey) ([]byte, error) {
	statement := inToto{Type: statementType, Subject: make([]subject, len(s.Files)), PredicateType: PredicateType, Predicate: s.Predicate}
	for i, f := range s.Files {
		to := &statement.Subject[i]
		to.Name, to.Digest.SHA256, to.Annotations.Size = f.Name, f.Digest.Hex(), f.Size
	}
	payload, err := json.Marshal(statement)
	if err != nil {
		return nil, err
	}
	e := envelope{PayloadType: payloadType, Payload: payload}
	e.Signatures = []signature{{Sig: ed25519.Sign(key, e.signed())}}
	seal, err := json.Marshal(e)
	return append(seal, '\n'), err
}

// ReadSeal returns what a seal says, and does not check who said it.
func ReadSeal(seal []byte) (Statement, error) {
	e, err := readEnvelope(seal)
	if err != nil {
		return Statement{}, err
	}
	return e.statement()
}

func readEnvelope(seal []byte) (e envelope, err error) {
	if json.Unmarshal(seal, &e) != nil || e.PayloadType != payloadType {
		return e, errors.New("the seal is no DSSE envelope with an in-toto statement")
	}
	return e, nil
}

func (e envelope) statement() (s Statement, err error) {
	var statement inToto
	if json.Unmarshal(e.Payload, &statement) != nil || statement.Type != statementType {
		return s, errors.New("the seal's statement is not well-formed")
	}
	if statement.PredicateType != PredicateType {
		return s, fmt.Errorf("the seal is of type %.100q, and this Firebreak knows %s", statement.PredicateType, PredicateType)
	}
	s.Predicate = statement.Predicate
	for _, from := range statement.Subject {
		if _, twice := s.File(from.Name); twice || !slices.Contains(Covered, from.Name) {
			return s, fmt.Errorf("the seal has an unknown or repeated subject, %.100q", from.Name)
		}
		s.Files = append(s.Files, File{from.Name, from.Annotations.Size, digestPrefix + Digest(from.Digest.SHA256)})
	}
	if _, there := s.File(EventsFile); !there {
		return s, errors.New("the seal does not cover the events")
	}
	return s, nil
}
