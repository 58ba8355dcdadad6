# Every target installs what it needs; see docs/contributing.md.
TOOLS := $(or $(HELMFLOW_TOOLS),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/helmflow-tools)/bin

# Property tests draw the same cases every time. Another seed explores others.
export RAPID_SEED ?= 1

# The parts of the soak are timed by bash.
SHELL := bash

SOAK_PARTS := $(addprefix soak-,simulator stories sweep oracles plan dag recovery meetings postgres image workers upgrade \
	scale fleet browser objects parity demo)

.PHONY: build demo cluster quick test test-node lint api soak $(SOAK_PARTS) bench dist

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

# Each package of end-to-end tests runs a cluster of its own, so they take turns. Those of estate mostly wait for soaks.
test: build
	tools/install test
	go test -vet=off $$(go list ./... | grep -v /e2e/)
	go -C deploy/renovate test -vet=off .
	go test -vet=off -count=1 -p 1 -parallel 4 -timeout 30m $$(go list ./e2e/... | grep -Ev '/e2e/(node|estate)')
	go test -vet=off -count=1 -parallel 7 -timeout 30m ./e2e/estate

# These tests mostly wait for pods.
test-node: build
	tools/install test node
	go test -vet=off -count=1 -parallel 8 -timeout 15m ./e2e/node

lint:
	tools/install lint
	$(TOOLS)/golangci-lint run ./...
	cd deploy/renovate && $(TOOLS)/golangci-lint run ./...
	go vet ./...
	$(TOOLS)/workflowcheck -test=false ./workflows

api:
	tools/install cluster released
	go test -vet=off -count=1 -tags soak -run ExportedAPI ./e2e/released

# The parts take turns, and one that fails does not stop the others.
soak:
	$(MAKE) --no-print-directory --keep-going --jobs 1 $(SOAK_PARTS)

# Each test under the soak tag belongs to exactly one part, which internal/makefile_test.go checks.
SOAK_TEST = go test -vet=off -count=1 -p 1 -parallel 4 -timeout 4h -tags soak -v
TIMED = TIMEFORMAT='$@ took %0lR'; time
IN_MODE = $(if $(MODE),-mode $(MODE))

soak-simulator:
	$(TIMED) go test -vet=off -count=1 -timeout 1h ./internal/testing/simulator -run Simulator -rapid.checks 100000

soak-stories: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/estate -run '^TestSoakRealClusters'

soak-sweep: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/faults -run '^TestSoakAFaultAtAnyRequest' $(IN_MODE)

soak-oracles: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/objects -run '^TestSoak' $(IN_MODE)

soak-plan: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/plan -run '^TestSoak'

soak-dag: build
	tools/install test temporal
	$(TIMED) $(SOAK_TEST) ./e2e/faults -run '^TestSoakADAG'

soak-recovery: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/estate ./e2e/faults -run '^TestSoak' -skip '^TestSoak(AFaultAtAnyRequest|ADAG|RealClusters)'

soak-meetings: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/shared -run '^TestSoakRunsThatMeet'

soak-postgres: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/shared -run '^TestSoak.*PostgreSQL'

soak-image: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/shared -run '^TestSoakTheImage'

soak-workers: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/shared -run '^TestSoak' -skip '^TestSoak(RunsThatMeet|.*PostgreSQL|TheImage)'

soak-upgrade: build
	tools/install test released
	$(TIMED) $(SOAK_TEST) ./e2e/released -run '^TestSoak'

soak-scale: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/scale -run '^TestSoak' -skip '^TestSoakFleets'

soak-fleet: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/scale -run '^TestSoakFleets'

soak-browser: build
	tools/install test
	$(TIMED) $(SOAK_TEST) ./e2e/browser -run '^TestSoak'

soak-objects: build
	tools/install test
	$(TIMED) go test -vet=off -count=1 -parallel 4 -timeout 30m ./e2e/objects -mode helm4

soak-parity: build
	tools/install test
	$(TIMED) go test -vet=off -count=1 -parallel 4 -timeout 30m ./e2e/parity -mode helm3-server-side

soak-demo: build
	tools/install cluster
	$(TIMED) go run ./examples/demo </dev/null

bench: build
	tools/install test
	go run ./e2e/bench $(BENCH)

dist:
	tools/dist
