// Package jobschema checks a job file against its JSON Schema, as an editor would.
package jobschema

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/firebreak-ci/firebreak/internal/jobfile"
)

var compiled = sync.OnceValues(func() (*jsonschema.Schema, error) {
	const name = "firebreak.schema.json"
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(jobfile.Schema))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	if err := c.AddResource(name, document); err != nil {
		return nil, err
	}
	return c.Compile(name)
})

// Validate returns a *jsonschema.ValidationError if the schema refuses the file.
func Validate(file string) error {
	schema, err := compiled()
	if err != nil {
		return err
	}
	var value any
	if err := yaml.Unmarshal([]byte(file), &value); err != nil {
		return err
	}
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if value, err = jsonschema.UnmarshalJSON(bytes.NewReader(data)); err != nil {
		return err
	}
	return schema.Validate(value)
}
