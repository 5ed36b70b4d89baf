GO ?= go
LINT_VERSION := 2.12.2
LINT_HOME := $(abspath .tools/golangci-lint-$(LINT_VERSION))
LINT := $(LINT_HOME)/bin/golangci-lint
export CGO_ENABLED = 0
# It leaves out the parts of Google's SDK that only gRPC needs. A -tags flag replaces GOFLAGS, so each repeats it.
TAGS := disable_grpc_modules
override GOFLAGS += -tags=$(TAGS)
export GOFLAGS

.PHONY: build dist reference run demo tools test test-dist test-race test-race-all test-integration test-integration-long test-crash test-disasters chaos fuzz audit bench bench-kafka lint clean

build:
	$(GO) build -o bin/shadowlog ./cmd/shadowlog

# VERSION, PLATFORMS and DIST change what is built, and where.
dist:
	GO=$(GO) scripts/dist.sh

# Writes the manual's tables of commands, settings and metrics anew.
reference:
	UPDATE_GOLDEN=1 $(GO) test -count 1 ./cmd/shadowlog ./broker -run Reference

# Flags go in ARGS, as in: make run ARGS='--hot-size 1GiB'
run: build
	bin/shadowlog start $(ARGS)

demo: build
	$(GO) run ./integration/demo bin/shadowlog

test:
	$(GO) test ./...

# The race detector needs a C compiler. It runs on the packages that share state between goroutines.
RACY := ./broker/auth ./broker/limit ./broker/rpc ./broker/transport ./broker/txn ./broker/group ./broker/kafka ./archiver/audit ./internal/buffer \
	./broker/transform ./broker/registry ./broker/proxy ./internal/sandbox
test-race:
	CGO_ENABLED=1 $(GO) test -race $(RACY)
	CGO_ENABLED=1 $(GO) test -race ./broker -run 'Transaction|Commit|Replica'

test-race-all:
	CGO_ENABLED=1 $(GO) test -race -timeout 0 $$($(GO) list ./... | grep -v -e /integration -e '/broker$$')
	CGO_ENABLED=1 $(GO) test -race -timeout 0 ./broker -crashes 100

INTEGRATION := SHADOWLOG_BINARY=bin/shadowlog $(GO) test -count 1 -tags $(TAGS),integration
tools: build
	scripts/install-tools.sh

# The overload and the tour of faults each run alone, since they take both cores.
test-integration: tools
	$(INTEGRATION) -skip SuitePassesOnThreeNodes $(addprefix ./integration/,. franzgo oracle clients tools recovery schemas transforms)
	$(INTEGRATION) -p 1 ./integration/console ./integration/readme
	$(INTEGRATION) ./integration/overload
	$(INTEGRATION) -skip IsCaught ./integration/chaos

test-integration-long: tools
	$(INTEGRATION) -timeout 0 -p 1 ./integration/streams ./integration/connect
	$(INTEGRATION) -timeout 0 -run IsCaught ./integration/chaos
	$(INTEGRATION) -timeout 0 ./integration/franzgo -args -full

test-dist:
	$(INTEGRATION) -v -timeout 0 ./integration/install

CRASHES ?= 20000
SEED ?= $(shell date +%s)
test-crash:
	$(GO) test ./broker -v -timeout 0 -run SeededCrashes -crashes $(CRASHES) -seed $(SEED)

DISASTERS ?= 50
test-disasters: build
	$(INTEGRATION) -v -timeout 0 -run ClusterDestroyed ./integration/recovery -disasters $(DISASTERS) -seed $(SEED)

# More flags go in ARGS, as in: make chaos CHAOS_TIME=5m SEED=7 ARGS='-log-level debug'
CHAOS_TIME ?= 30m
chaos:
	$(GO) test -count 1 -tags $(TAGS),integration ./integration/chaos -v -timeout 0 -run FaultsCauseNoAnomaly -time $(CHAOS_TIME) -seed $(SEED) $(ARGS)

# Each target runs for FUZZTIME. Shrinking each new input gets 50 tries, since even 2 seconds would take most of the run.
# The targets come from the source, so a package that does not compile fails and is not skipped.
FUZZTIME ?= 30s
fuzz:
	@set -e; for found in $$(grep -r -o --include '*_test.go' --exclude-dir '.?*' '^func Fuzz[[:alnum:]_]*' . | sed 's|/[^/]*:func |:|' | sort); do \
		echo "$$found"; \
		$(GO) test $${found%:*} -run '^$$' -fuzz "^$${found#*:}$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 50x $(ARGS); \
	done

# It needs the Go vulnerability database, or a copy, as in: make audit VULNDB=file:///path
VULN_VERSION := v1.10.0
VULNDB ?= https://vuln.go.dev
audit:
	$(GO) run golang.org/x/vuln/cmd/govulncheck@$(VULN_VERSION) -db $(VULNDB) -tags $(TAGS) ./...

bench: build
	SHADOWLOG_BINARY=bin/shadowlog $(GO) test ./integration/bench -run '^$$' -bench . -benchtime 1x -timeout 0 $(ARGS)

# More flags go in ARGS, as in: make bench-kafka ARGS='-bench OneNode -rounds 1'
bench-kafka: tools
	$(INTEGRATION) ./integration/versus -v -run '^$$' -bench . -benchtime 1x -timeout 0 $(ARGS)

lint: $(LINT)
	$(GO) vet -tags $(TAGS),integration,faults ./...
	$(LINT) run --build-tags $(TAGS),integration,faults

# conda-forge's build saves compiling it, which takes minutes.
$(LINT):
	rm -rf $(LINT_HOME)
	{ command -v micromamba >/dev/null && micromamba create -y -q -p $(LINT_HOME) -c conda-forge --no-deps golangci-lint=$(LINT_VERSION); } || \
		GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

clean:
	rm -rf bin dist .tools
