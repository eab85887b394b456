package fakegithub

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
)

// spec is GitHub's published API description. A nil spec accepts everything.
type spec struct {
	paths      map[string]json.RawMessage
	components map[string]map[string]json.RawMessage
	routes     sync.Map // pattern to *routers.Route
}

var loadSpec = sync.OnceValues(func() (*spec, error) {
	path := os.Getenv("FIREBREAK_OPENAPI")
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var doc struct {
		Paths      map[string]json.RawMessage            `json:"paths"`
		Components map[string]map[string]json.RawMessage `json:"components"`
	}
	err = json.Unmarshal(data, &doc)
	return &spec{paths: doc.Paths, components: doc.Components}, err
})

var reference = regexp.MustCompile(`"#/components/(\w+)/([^"/]+)"`)

// route loads one path with the components that it needs. The whole description would take many seconds.
func (s *spec) route(pattern string) (*routers.Route, error) {
	if route, ok := s.routes.Load(pattern); ok {
		return route.(*routers.Route), nil
	}
	method, path, _ := strings.Cut(strings.ReplaceAll(pattern, "...}", "}"), " ")
	if s.paths[path] == nil {
		return nil, fmt.Errorf("GitHub has no route %s", path)
	}
	needed := map[string]map[string]json.RawMessage{}
	for todo := []json.RawMessage{s.paths[path]}; len(todo) > 0; todo = todo[1:] {
		for _, ref := range reference.FindAllStringSubmatch(string(todo[0]), -1) {
			kind, name := ref[1], ref[2]
			if needed[kind] == nil {
				needed[kind] = map[string]json.RawMessage{}
			}
			if needed[kind][name] == nil {
				needed[kind][name] = s.components[kind][name]
				todo = append(todo, needed[kind][name])
			}
		}
	}
	doc, err := openapi3.NewLoader().LoadFromData(fmt.Appendf(nil,
		`{"openapi":"3.0.3","info":{"title":"GitHub","version":"1"},"paths":{%q:%s},"components":%s}`, path, s.paths[path], encode(needed)))
	if err != nil {
		return nil, err
	}
	if run := doc.Components.Schemas["workflow-run"]; run != nil {
		// The description forgets that a fork can be deleted.
		head := *run.Value.Properties["head_repository"].Value
		head.Nullable = true
		run.Value.Properties["head_repository"] = head.NewRef()
	}
	item := doc.Paths.Value(path)
	route := &routers.Route{Spec: doc, Path: path, PathItem: item, Method: method, Operation: item.GetOperation(method)}
	s.routes.Store(pattern, route)
	return route, nil
}

func (s *spec) validate(r *http.Request, status int, reply []byte) error {
	if s == nil {
		return nil
	}
	route, err := s.route(r.Pattern)
	if err != nil {
		return err
	}
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true}
	request := &openapi3filter.RequestValidationInput{Request: r, Route: route, PathParams: map[string]string{}, Options: options}
	for _, parameter := range route.Operation.Parameters {
		request.PathParams[parameter.Value.Name] = r.PathValue(parameter.Value.Name)
	}
	if err := openapi3filter.ValidateRequest(r.Context(), request); err != nil {
		return err
	}
	return openapi3filter.ValidateResponse(r.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: request, Status: status, Options: options,
		Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(bytes.NewReader(reply)),
	})
}
