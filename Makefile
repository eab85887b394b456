VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
LDFLAGS := -s -w -X github.com/firebreak-ci/firebreak/internal/cli.version=$(VERSION)
# The agent must be static, and nothing here needs cgo.
# Linting takes the same settings, so that on a fresh machine each package is compiled only once, but for the race detector.
PLAIN := CGO_ENABLED=0 GOFLAGS="$$(go env GOFLAGS) -trimpath"
BUILD := $(PLAIN) go build -ldflags '$(LDFLAGS)'
ROOT := $(CURDIR)/scripts/as-root.sh

LINT_VERSION := v2.15.0
LINT := .cache/golangci-lint-$(LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM := .cache/nfpm-$(NFPM_VERSION)/nfpm
OPENAPI_VERSION := 24.0.0
OPENAPI := .cache/openapi-$(OPENAPI_VERSION)/api.github.com.json
S3 := .cache/seaweedfs
MCP_VERSION := 1.32.3
MCP := .cache/mcp-$(MCP_VERSION)
# A count, because Go can report the end of a time limit as a failure.
FUZZ_TIME ?= 100000x

.NOTPARALLEL:
.PHONY: build install package test-package demo test test-full test-tuned lint unit bench bench-audit bench-deliveries bench-fleet bench-list bench-programs fuzz screenshot test-programs test-packages s3-server clean

build:
	$(BUILD) -o bin/ ./cmd/...

install: build
	scripts/install-packages.sh run
	$(ROOT) install -t /usr/local/bin bin/firebreak bin/firebreak-agent

ARCHES ?= amd64 arm64
DIST ?= dist
package: $(NFPM)
	for arch in $(ARCHES); do GOARCH=$$arch $(BUILD) -buildvcs=false -o .cache/package/$$arch/ ./cmd/... || exit; done
	$(BUILD) -o .cache/package/ ./packaging/manuals
	scripts/package.sh $(NFPM) .cache/package $(DIST) $(VERSION) $(ARCHES)

# With STAY=1 the pages stay up until Ctrl-C.
demo: build
	scripts/install-packages.sh run
	$(BUILD) -o .cache/demo ./scripts/demo
	@$(ROOT) .cache/demo $(if $(filter-out 0,$(STAY)),-stay) bin/firebreak

test: UNIT_FLAGS := -short
test: test-packages lint unit test-programs
	@scripts/vm-tests.sh -test.short

test-full: test-packages lint unit fuzz test-programs
	@scripts/vm-tests.sh
	$(MAKE) test-package

# The package under systemd, and a plain `go install`, on an emulated host.
test-package:
	scripts/install-packages.sh test
	$(MAKE) package ARCHES=amd64 VERSION=0.0.0 DIST=.cache/package-test
	CGO_ENABLED=1 GOBIN=$(CURDIR)/.cache/package-test go install ./cmd/...
	CGO_ENABLED=0 go test -trimpath -vet=off -c -o .cache/package-test/installed.test ./packaging/installed
	scripts/package-test.sh .cache/package-test/firebreak_0.0.0_amd64.deb

# The first run compiles the tuned kernel, which no other test target does.
TUNED ?= .cache/tuned
test-tuned: WITH_PROGRAMS = $(ROOT) env PATH="$(CURDIR)/.cache/test:$$PATH"
test-tuned: test-packages test-programs
	scripts/install-packages.sh kernel
	$(WITH_PROGRAMS) scripts/tuned-store.sh $(TUNED)
	$(WITH_PROGRAMS) FIREBREAK_TEST_BACKEND=qemu FIREBREAK_TEST_TUNED=$(abspath $(TUNED)) e2e.test -test.v -test.run '^TestTuned'

lint: $(LINT)
	$(PLAIN) go vet ./...
	$(PLAIN) $(LINT) run

# The two longest packages spend much of their time waiting, so they come first, with a third beside them.
unit: $(OPENAPI) s3-server
	@$(ROOT) true # asks for a password once, before the packages run side by side
	PATH="$$PATH:$(abspath $(S3))" FIREBREAK_OPENAPI=$(abspath $(OPENAPI)) RAPID_SEED=1 go test $(UNIT_FLAGS) -race -vet=off -count=1 -timeout=30m -p 3 -exec $(ROOT) ./jobs ./internal/cli ./...

# scripts/bench.sh lists its variables, such as GROUP and ROWS.
bench: bench-programs
	@scripts/bench.sh

bench-programs:
	scripts/install-packages.sh bench
	$(BUILD) -o .cache/bench/ ./cmd/... ./scripts/labhost ./scripts/benchimages ./scripts/benchtable
	CGO_ENABLED=0 go test -trimpath -vet=off -c -o .cache/bench/bench.test ./internal/bench/vms
	musl-gcc -static -Os -o .cache/bench/floor-init internal/bench/vms/testdata/floor-init.c

AUDIT_JOBS ?= 100000
AUDIT_EVENTS ?= 10000000
bench-audit:
	AUDIT_JOBS=$(AUDIT_JOBS) AUDIT_EVENTS=$(AUDIT_EVENTS) go test -run '^$$' -bench . -benchtime 1x -timeout=60m ./internal/audit

bench-deliveries:
	go test -run '^$$' -bench Deliveries -benchtime 30000x -timeout=30m -exec $(ROOT) ./jobs

# docs/performance.md lists the FLEET_ variables.
bench-fleet: test-packages s3-server
	PATH="$$PATH:$(abspath $(S3))" go test -run '^$$' -bench '^BenchmarkFleet$$' -benchtime 1x -timeout=180m ./jobs

bench-list:
	go test -run '^$$' -bench RatioList -benchtime 1x -timeout=30m ./internal/web

# Takes the README's picture again.
screenshot: test-packages
	go test -count=1 ./internal/web/ui -run '^TestPicture$$' -picture $(CURDIR)/docs/images/job.png

fuzz:
	scripts/fuzz.sh $(FUZZ_TIME)

test-packages:
	scripts/install-packages.sh test

test-programs: $(OPENAPI) $(MCP)/node_modules s3-server
	$(BUILD) -o .cache/test/ ./cmd/... ./scripts/labhost
	CGO_ENABLED=0 go test -trimpath -vet=off -c -o .cache/test/e2e.test ./internal/e2e
	musl-gcc -static -Os -o .cache/test/musl-lookup internal/e2e/testdata/musl-lookup.c
	musl-gcc -Os -o .cache/test/musl-stat internal/e2e/testdata/musl-stat.c
	install /lib/ld-musl-*.so.1 .cache/test/musl-loader
	install /usr/lib/*-linux-musl/bin/mksh .cache/test/musl-sh
	cp $(OPENAPI) .cache/test/openapi.json
	cp internal/e2e/testdata/mcp-client.mjs $(MCP)/
	ln -sfn ../$(notdir $(MCP)) .cache/test/mcp

s3-server:
	scripts/s3-server.sh $(S3)

$(LINT):
	$(PLAIN) GOBIN=$(abspath $(@D)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(NFPM):
	$(PLAIN) GOBIN=$(abspath $(@D)) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)

# GitHub's published description of its API, which the stand-in checks all traffic against.
$(OPENAPI):
	mkdir -p $(@D)
	cd $(@D) && npm pack --silent @octokit/openapi@$(OPENAPI_VERSION)
	tar -xzOf $(@D)/*.tgz package/generated/$(@F) >$@.part
	rm $(@D)/*.tgz
	mv $@.part $@

# The official TypeScript SDK, whose client drives the sandbox's MCP server.
$(MCP)/node_modules:
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $(MCP) @modelcontextprotocol/sdk@$(MCP_VERSION)

clean:
	rm -rf bin dist .cache 2>/dev/null || $(ROOT) rm -rf .cache # the images in it are root's
