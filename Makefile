# Every target installs what it needs; see docs/contributing.md.
TOOLS := $(or $(HELMFLOW_TOOLS),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/helmflow-tools)/bin

# Property tests draw the same cases every time. Another seed explores others.
export RAPID_SEED ?= 1

.PHONY: build demo cluster quick test lint api soak bench dist

build:
	go build -o bin/helmflow ./cmd/helmflow

demo: build
	tools/install cluster
	go run ./examples/demo

cluster:
	tools/install cluster
	go run ./examples/demo -cluster-only

quick:
	tools/install test
	go test -vet=off $$(go list ./... | grep -Ev '/e2e/|/testcluster$$|/clusterstore$$')

# Each package of end-to-end tests runs a cluster of its own, so they take turns.
test: build
	tools/install test
	go test -vet=off $$(go list ./... | grep -v /e2e/)
	go -C deploy/renovate test -vet=off .
	go test -vet=off -count=1 -p 1 -parallel 4 -timeout 30m ./e2e/...

lint:
	tools/install lint
	$(TOOLS)/golangci-lint run ./...
	cd deploy/renovate && $(TOOLS)/golangci-lint run ./...
	go vet ./...
	$(TOOLS)/workflowcheck -test=false ./workflows

api:
	tools/install cluster released
	go test -vet=off -count=1 -tags soak -run ExportedAPI ./e2e/released

soak: build
	tools/install test temporal released
	go test -vet=off -count=1 -p 1 -parallel 4 -timeout 4h -tags soak -run '^TestSoak' -v ./e2e/...
	go test -vet=off -count=1 -parallel 4 -timeout 30m ./e2e/objects -mode helm4
	go test -vet=off -count=1 -parallel 4 -timeout 30m ./e2e/parity -mode helm3-server-side
	go run ./examples/demo </dev/null

bench: build
	tools/install test
	go run ./e2e/bench $(BENCH)

dist:
	tools/dist
