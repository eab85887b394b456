package web

import (
	"encoding"
	"encoding/json"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/firebreak-ci/firebreak/internal/access"
	"github.com/firebreak-ci/firebreak/internal/web/api"
)

// The parts of OpenAPI 3.0 that the description uses.
type (
	description struct {
		OpenAPI    string                          `json:"openapi"`
		Info       map[string]string               `json:"info"`
		Paths      map[string]map[string]operation `json:"paths"`
		Components struct {
			Schemas         schemas                      `json:"schemas"`
			SecuritySchemes map[string]map[string]string `json:"securitySchemes"`
		} `json:"components"`
	}
	operation struct {
		Summary     string                `json:"summary"`
		Description string                `json:"description"`
		Security    []map[string][]string `json:"security"`
		Parameters  []parameter           `json:"parameters,omitempty"`
		RequestBody *body                 `json:"requestBody,omitempty"`
		Responses   map[string]body       `json:"responses"`
	}
	parameter struct {
		Name     string `json:"name"`
		In       string `json:"in"`
		Required bool   `json:"required,omitempty"`
		Schema   schema `json:"schema"`
	}
	body struct {
		Description string                       `json:"description"`
		Content     map[string]map[string]schema `json:"content,omitempty"`
	}
	schema struct {
		Ref        string            `json:"$ref,omitempty"`
		Type       string            `json:"type,omitempty"`
		Format     string            `json:"format,omitempty"`
		Nullable   bool              `json:"nullable,omitempty"`
		Items      *schema           `json:"items,omitempty"`
		Properties map[string]schema `json:"properties,omitempty"`
		Required   []string          `json:"required,omitempty"`
		Values     *schema           `json:"additionalProperties,omitempty"`
	}
	schemas map[string]schema
)

var (
	needs = map[access.Need]string{
		access.Anyone: "For anyone.", access.SignedIn: "Needs a sign-in or a token.",
		access.ViewJob:        "For anyone if the job is public, and otherwise needs read access to its repository.",
		access.ReadRepository: "Needs read access to the job's repository.", access.WriteRepository: "Needs write access to the job's repository.",
		access.Audit: "For auditors and operators.", access.Operate: "For operators.",
	}
	numbers = []string{"attempt", "before", "count", "from", "index", "limit", "pull_request"}
)

// describer serves the OpenAPI document. That is made from the table and the Go types, and so cannot fall behind them.
func describer() handler {
	describe := sync.OnceValue(describe)
	return handler{media: "application/json", serve: func(c *call) error { return writeJSON(c.w, http.StatusOK, describe()) }}
}

func describe() description {
	d := description{OpenAPI: "3.0.3", Info: map[string]string{"title": "Firebreak", "version": "1"}, Paths: map[string]map[string]operation{}}
	all := schemas{}
	d.Components.Schemas, d.Components.SecuritySchemes = all, map[string]map[string]string{"token": {"type": "http", "scheme": "bearer"}}
	for _, r := range Routes() {
		if strings.HasPrefix(r.Path, apiRoot) {
			d.Paths[r.Path] = map[string]operation{strings.ToLower(r.Method): all.operation(r)}
		}
	}
	all.of(reflect.TypeFor[api.Progress]())
	all.of(reflect.TypeFor[api.End]())
	return d
}

func (all schemas) operation(r Route) operation {
	asJSON := func(about string, t reflect.Type) body {
		return body{about, map[string]map[string]schema{"application/json": {"schema": all.of(t)}}}
	}
	o := operation{
		Summary: r.about, Description: needs[r.Need], Security: []map[string][]string{{"token": {}}},
		Responses: map[string]body{"default": asJSON("An error", reflect.TypeFor[api.Error]())},
	}
	if r.Need == access.Anyone || r.Need == access.ViewJob {
		o.Security = append(o.Security, map[string][]string{})
	}
	if r.Need.AboutJob() {
		o.Parameters = []parameter{{"id", "path", true, schema{Type: "string"}}}
	}
	for _, name := range r.parameters() {
		p := parameter{name, "query", false, schema{Type: "string"}}
		if slices.Contains(numbers, name) {
			p.Schema.Type = "integer"
		}
		o.Parameters = append(o.Parameters, p)
	}
	if r.body != nil {
		o.RequestBody = new(asJSON("What the caller saw", r.body))
	}
	success := body{r.about, map[string]map[string]schema{}}
	if r.json != nil {
		success = asJSON(r.about, r.json)
	}
	if media, _, _ := strings.Cut(r.media, ";"); media != "" {
		success.Content[media] = map[string]schema{}
	}
	o.Responses["2XX"] = success
	return o
}

func (all schemas) of(t reflect.Type) schema {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return all.of(t.Elem())
	case t == reflect.TypeFor[time.Time]():
		return schema{Type: "string", Format: "date-time"}
	case t.Implements(reflect.TypeFor[json.Marshaler]()):
		return schema{}
	case kind == reflect.String, t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return schema{Type: "string"}
	case kind == reflect.Bool:
		return schema{Type: "boolean"}
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return schema{Type: "integer", Format: "int64"}
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return schema{Type: "string", Format: "byte"}
	case kind == reflect.Slice:
		return schema{Type: "array", Items: new(all.of(t.Elem()))}
	case kind == reflect.Map:
		return schema{Type: "object", Values: new(all.of(t.Elem()))}
	case kind != reflect.Struct:
		return schema{}
	}
	name := strings.TrimPrefix(path.Base(t.PkgPath())+"."+t.Name(), "api.")
	if _, known := all[name]; !known {
		s := schema{Type: "object", Properties: map[string]schema{}}
		all[name] = s // for a type that contains itself
		all.addFields(&s, t)
		all[name] = s
	}
	return schema{Ref: "#/components/schemas/" + name}
}

func (all schemas) addFields(s *schema, t reflect.Type) {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if f.Anonymous && name == "" {
			all.addFields(s, f.Type)
		} else if _, hidden := s.Properties[name]; name != "" && name != "-" {
			field := all.of(f.Type)
			// Only this API's own types promise that a list is never null.
			field.Nullable = field.Type == "array" && options == "" && !strings.HasSuffix(t.PkgPath(), "/api")
			if s.Properties[name] = field; options == "" && !hidden {
				s.Required = append(s.Required, name)
			}
		}
	}
}
