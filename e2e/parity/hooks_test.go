package parity_test

import (
	"testing"
)

const hooked = `apiVersion: v1
kind: ConfigMap
metadata: {name: plain}
data: {revision: "{{ .Release.Revision }}"}
{{- range .Values.hooks }}
---
metadata:
  name: {{ .name }}
  annotations:
    helm.sh/hook: {{ .events }}
    helm.sh/hook-weight: {{ .weight | default 0 | quote }}
    {{- with .policy }}
    helm.sh/hook-delete-policy: {{ . }}
    {{- end }}
{{- if .job }}
apiVersion: batch/v1
kind: Job
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      annotations: {sim.helmflow.io/outcome: {{ eq .name ($.Values.failing | default "") | ternary "fail" "succeed" }}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: registry.example.com/job:1}]
{{- else }}
apiVersion: v1
kind: ConfigMap
{{- end }}
{{- end }}
`

func TestHooksRunAndGoInHelmsOrder(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		w.Chart("c", hooked)
		w.Write("c/values.yaml", `hooks:
  - {name: b-tie, events: "pre-install,pre-upgrade,pre-rollback,pre-delete"}
  - {name: a-tie, events: "pre-install,pre-upgrade,pre-rollback,pre-delete", policy: hook-succeeded}
  - {name: z-first, events: "pre-install,post-upgrade,post-delete", weight: -5, policy: "before-hook-creation,hook-succeeded"}
  - {name: ten, events: "post-install,post-rollback", weight: 10}
  - {name: nine, events: "post-install,post-rollback", weight: 9, job: true, policy: hook-succeeded}
  - {name: once, events: post-install, weight: heavy, policy: hook-failed}
  - {name: twice, events: "pre-upgrade, POST-UPGRADE"}
  - {name: back, events: post-rollback}
  - {name: test, events: test-success}
  - {name: unknown, events: crd-install}
`)
		w.upgrade("./c")
		w.upgrade("./c", "--set", "a=1")
		w.rollback("1")
		w.upgrade("./c", "--set", "a=2", "--no-hooks")
		w.rollback("2", "--no-hooks")
		w.uninstall()
		equal(t, "writes", writes(w.Env), writes(w.helm))
	})
}

func TestFailedHooksLeaveWhatTheyLeaveInHelm(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		w.Chart("c", hooked)
		w.Write("c/values.yaml", `hooks:
  - {name: a-tidy, events: "pre-upgrade,post-upgrade", policy: "before-hook-creation,hook-succeeded"}
  - {name: b-pre, events: pre-upgrade, job: true, policy: "hook-failed,hook-succeeded"}
  - {name: c-post, events: post-upgrade, job: true}
  - {name: d-never, events: post-upgrade}
`)
		w.upgrade("./c")
		w.fails("./c", "--set", "failing=b-pre").Says("b-pre")
		w.fails("./c", "--set", "failing=c-post").Says("c-post")
		w.upgrade("./c", "--set", "failing=none")
		w.WantHistory("r", "1:superseded 2:failed 3:failed 4:deployed")
	})
}

func TestAtomicUndoesAsInHelm(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		const failing = "migration.enabled=true,migration.outcome=fail,migration.events=post-install\\,post-upgrade,extra=true"
		w.fails("./app", "--atomic", "--set", failing)
		equal(t, "history", w.History("r"), "")
		w.upgrade("./app", "--atomic")
		w.fails("./app", "--atomic", "--set", failing+",message=bad")
		w.WantHistory("r", "1:superseded 2:failed 3:deployed")
		w.fails("./app", "--cleanup-on-fail", "--set", failing)
		equal(t, "objects", names(w.Env), "ConfigMap/r Deployment/r Job/r-migrate")
	})
}

func TestHistoryIsPrunedAsInHelm(t *testing.T) {
	applying(t, func(t *testing.T, w *twin) {
		w.Chart("c", mirror)
		for _, n := range []string{"1", "2", "3", "4"} {
			w.upgrade("./c", "--history-max", "3", "--set", "n="+n)
		}
		w.rollback("--history-max", "2")
		w.WantHistory("r", "4:superseded 5:deployed")
	})
}
