#!/bin/sh
# Prepares a self-hosted Temporal for helmflow: the namespace, and the search attributes that runs
# are filtered by. It needs the temporal CLI, reads TEMPORAL_*, and is safe to run again.
set -eu

namespace=${TEMPORAL_NAMESPACE:-default}

# The server may still be starting, and it takes a while to notice a new namespace.
patiently() {
	tries=1
	until "$@"; do
		[ $((tries += 1)) -le 60 ] || exit 1
		sleep 2
	done
}

ensure_namespace() {
	temporal operator namespace describe --namespace "$namespace" >/dev/null 2>&1 ||
		temporal operator namespace create --namespace "$namespace" --retention 720h
}

patiently ensure_namespace
for name in HelmflowStack HelmflowCluster HelmflowNamespace HelmflowRelease HelmflowPhase HelmflowEnvironment HelmflowRun HelmflowKind; do
	patiently temporal operator search-attribute create --namespace "$namespace" --name "$name" --type Keyword
done
