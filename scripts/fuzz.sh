#!/bin/sh
# Runs each fuzz test for as long as -fuzztime says. `make test` runs only their seeds.
set -eu
git grep -E '^func Fuzz' -- '*_test.go' | sed -E 's|/[^/]*:func (\w+).*| \1|' | while read -r package name; do
	echo "$name in $package"
	go test -run '^$' -fuzz "^$name\$" -fuzztime "$1" "./$package"
done
