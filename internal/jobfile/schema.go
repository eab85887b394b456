package jobfile

import _ "embed" // for Schema

// Schema is the job file's JSON Schema. It knows the keys and their forms, but not what refers to what: that takes Parse.
//
//go:embed firebreak.schema.json
var Schema string
