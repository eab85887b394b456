package fakegithub

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/getkin/kin-openapi/openapi3"
)

// complete adds to a 200 reply the fields that GitHub's description requires and that no test cares about.
func (s *spec) complete(r *http.Request, reply json.RawMessage) json.RawMessage {
	return s.completeAs(r, http.StatusOK, reply)
}

func (s *spec) completeAs(r *http.Request, status int, reply json.RawMessage) json.RawMessage {
	if s == nil {
		return reply
	}
	route, err := s.route(r.Pattern)
	if err != nil {
		return reply // which validate then reports
	}
	schema := route.Operation.Responses.Status(status).Value.Content.Get("application/json").Schema.Value
	if kinds := schema.OneOf; len(kinds) > 0 {
		schema = kinds[len(kinds)-1].Value // of a user, the public kind
	}
	return fill(schema, reply)
}

// fill returns value with what it lacks. For no value it makes the least one.
func fill(schema *openapi3.Schema, value json.RawMessage) json.RawMessage {
	switch {
	case value == nil && schema.Nullable:
		return json.RawMessage("null")
	case len(schema.AllOf) > 0:
		for _, part := range schema.AllOf {
			value = fill(part.Value, value)
		}
		return value
	case bytes.HasPrefix(value, []byte("[")):
		var items []json.RawMessage
		_ = json.Unmarshal(value, &items)
		for i := range items {
			items[i] = fill(schema.Items.Value, items[i])
		}
		return encode(items)
	case schema.Type.Is("object") && string(value) != "null":
		fields := map[string]json.RawMessage{}
		_ = json.Unmarshal(value, &fields)
		for _, name := range schema.Required {
			fields[name] = fill(schema.Properties[name].Value, fields[name])
		}
		for name, field := range fields {
			if property := schema.Properties[name]; property != nil && bytes.HasPrefix(field, []byte("{")) {
				fields[name] = fill(property.Value, field)
			}
		}
		return encode(fields)
	case value != nil:
		return value
	case len(schema.Enum) > 0:
		return encode(schema.Enum[0])
	case schema.Format == "date-time":
		return encode("2026-01-01T00:00:00Z")
	default:
		return json.RawMessage(map[string]string{"string": `"https://example.test"`, "array": "[]", "boolean": "false", "integer": "0", "number": "0"}[schema.Type.Slice()[0]])
	}
}
