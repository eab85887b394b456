module github.com/firebreak-ci/firebreak

go 1.26.8

require (
	github.com/agnivade/levenshtein v1.2.2
	github.com/yuin/goldmark v1.8.8
	go.yaml.in/yaml/v4 v4.0.0
	golang.org/x/net v0.65.0
	golang.org/x/sys v0.51.0
	golang.org/x/text v0.45.0
	pgregory.net/rapid v1.3.0
)
