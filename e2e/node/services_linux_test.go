package node

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/helmflow/helmflow/e2e/harness"
	"github.com/helmflow/helmflow/internal/testing/testcluster"
	"github.com/helmflow/helmflow/internal/testing/testprometheus"
)

// gateway is a chart for the program of that name, with a certificate of its own.
var gateway = `{{ $ca := genCA "ca" 1 }}
{{ $cert := genSignedCert "gateway" nil (list (printf "%s.%s.svc" .Release.Name .Release.Namespace)) 1 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: tls}
data: {tls.crt: {{ b64enc $cert.Cert }}, tls.key: {{ b64enc $cert.Key }} }
` + service(8443) + deployment("volumes: [{name: tls, secret: {secretName: tls}}]", `containers: [{name: app,
      image: registry.example.com/gateway:1, env: [{name: STORE, value: {{ quote .Values.store }} }],
      volumeMounts: [{name: tls, mountPath: /tls}], readinessProbe: {tcpSocket: {port: 8443}, periodSeconds: 1}}]`)

func TestAChartsOwnWebhookJudgesItsDependentsAndItself(t *testing.T) {
	e := newEnv(t)
	e.Chart("gateway", gateway+`---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ .Release.Namespace }} }
webhooks:
  - name: admit.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace }} }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
    clientConfig:
      caBundle: {{ b64enc $ca.Cert }}
      service: {namespace: {{ .Release.Namespace }}, name: {{ .Release.Name }}, port: 8443, path: /admit}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: own, annotations: {helm.sh/hook: post-install}}}`)
	e.Chart("config", "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }}, labels: { {{ .Release.Name }}: yes-it-is}}}")
	e.Stack(`releases:
  - {name: gateway, chart: ./gateway, wait: false}
  - {name: allowed, chart: ./config, needs: [gateway]}
  - {name: denied, chart: ./config, needs: [gateway]}`)
	e.Run("deploy", "-o", "json").Exits(1).Phases("gateway:deployed allowed:deployed denied:failed").Says("not this one")
}

func TestChecksReachAServiceWithTLSAPathAndATenant(t *testing.T) {
	e := newEnv(t)
	store := reachable(e, strings.TrimPrefix(testprometheus.Start(t).URL, "http://"))
	e.Chart("gateway", gateway)
	e.Chart("web", service(80)+deployment(app(
		`mkdir -p /tmp/cgi-bin; cd /tmp; echo '{"ok": true}' >healthz; printf '#!/bin/sh\necho Status: 503; echo; echo busy' >cgi-bin/busy; `+
			`chmod +x cgi-bin/busy; httpd -p 80; `+sleeps, "readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}")))
	stack := func(checks string) {
		e.Stack(strings.ReplaceAll(`checks:
  errors:
    prometheus: {service: "https:NS/gateway:8443/prometheus", query: vector(0.5), headers: {X-Scope-OrgID: shop}}
    pass: result < 1
    every: 1s
  stranger: {prometheus: {service: "https:NS/gateway:8443/prometheus", query: vector(0.5)}, pass: result < 1, every: 1s}
  smoke: {http: {service: "NS/web:80/healthz"}, pass: json.ok, every: 1s}
  busy: {http: {service: "NS/web:80/cgi-bin/busy"}, pass: json.ok, every: 1s}
  absent: {http: {service: "NS/absent:80"}, every: 1s}
releases:
  - {name: gateway, chart: ./gateway, set: ["store=`+store+`"]}
  - {name: web, chart: ./web, needs: [gateway], soak: {for: 2s, unknowns: 99, checks: [`+checks+`]}}`, "NS", e.Namespace))
	}
	stack("errors, smoke")
	e.Must("deploy").Says("verified by a soak")
	stack("errors, stranger, absent")
	e.Must("plan").Says("result 0.5", "stranger gives no verdict", "status 401", "absent gives no verdict", `services "absent" not found`)
	stack("busy")
	e.Run("deploy", "--redeploy", "-l", "name=web").Exits(1).Says("the check busy has failed: status 503")
}

func TestWorkersRunAsPodsOfTheirChart(t *testing.T) {
	e := newEnv(t)
	registry := e.Cluster.Registry()
	e.Check(testcluster.PushBase(registry+"/base:1", e.Binary))
	builder := e.With()
	builder.Dir = harness.Root()
	builder.Spawn(nil, program("image"), "-base", registry+"/base:1", "-push", registry+"/helmflow:test", "-binary", e.Binary).Wait().Exits(0)
	e.Must("upgrade", "--install", "workers", filepath.Join(harness.Root(), "deploy", "chart"), "--wait", "--set",
		"rbac.clusterWide=true,cluster=eu,image.repository=registry.example.com/helmflow,image.tag=test,resources.requests.memory=100Mi",
		"--set", "temporal.address="+reachable(e, temporal.Address))

	e.Chart("db", hook(beforeAll, once, never, app("echo migrating; until [ -e /tmp/done ]; do sleep 0.3; done"))+deployment(app(sleeps)))
	job := e.Shared(temporal).With("HELMFLOW_CLUSTER=eu")
	deploy := job.Start("upgrade", "--install", "db", "./db", "--wait")
	e.AwaitRunning("job-name=db-migrate")
	e.Kubectl("rollout", "restart", "deployment/workers")
	e.Kubectl("rollout", "status", "deployment/workers")
	e.Kubectl("exec", "job/db-migrate", "--", "touch", "/tmp/done")
	deploy.Wait().Exits(0)
	e.WantHistory("db", "1:deployed")
	e.WantDid("create", "jobs", 1)
	logsOf(job, "db").Says("migrating")
}
