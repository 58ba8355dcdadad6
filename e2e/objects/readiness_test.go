package objects_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/helmflow/helmflow/internal/testing/testcluster/faultproxy"
)

const (
	onDelete = "updateStrategy: {type: OnDelete}"
	// onBoth lets a DaemonSet's pods onto the full node too.
	onBoth = "tolerations: [{key: NS, operator: Exists}]"
	// brief is the timeout of a deploy that must not succeed. One that must has the default.
	brief = "timeout: 5s"
)

// addFullNode adds a node with room for no pod, which only this test's pods tolerate.
func (l *lab) addFullNode() {
	l.create(object("v1", "Node", "NS", "spec: {taints: [{key: NS, effect: NoSchedule}]}, status: {allocatable: {pods: 0}}"))
}

type readiness struct {
	// before is deployed first.
	before, objects []string
	prepare         func(*lab)
	// A ready release says warning, or nothing if that is empty. Any other names lack.
	warning, lack string
}

func (c readiness) run(t *testing.T) {
	l := newLab(t)
	if c.prepare != nil {
		c.prepare(l)
	}
	if c.before != nil {
		l.deploy(c.before...)
	}
	if l.fields = "waitForJobs: true, "; c.lack != "" {
		l.fields += brief
		l.fails(c.objects...).Says(c.lack)
	} else if result := l.deploy(c.objects...).Says(c.warning); c.warning == "" {
		result.NeverSays("warning")
	}
}

func one(object string) []string { return []string{object} }

func TestEachBuiltInKindIsJudgedBothWays(t *testing.T) {
	t.Parallel()
	good, next, bad := pod(image, "", ""), pod(image, "args: [next]", ""), pod(badImage, "", "")
	cases := map[string]readiness{}
	for name, w := range map[string]struct{ kind, spec, warning string }{
		"Deployment":               {"Deployment", "replicas: 2", ""},
		"Deployment, Recreate":     {"Deployment", "strategy: {type: Recreate}", ""},
		"Deployment, all may miss": {"Deployment", "strategy: {rollingUpdate: {maxUnavailable: 1}}", ""},
		"StatefulSet":              {"StatefulSet", "replicas: 2", ""},
		"StatefulSet, Parallel":    {"StatefulSet", "replicas: 2, podManagementPolicy: Parallel", ""},
		"StatefulSet, partition":   {"StatefulSet", "replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}", "1 of its 2 pods stay as they were"},
		"StatefulSet, OnDelete":    {"StatefulSet", onDelete, "until they are deleted"},
		"DaemonSet":                {"DaemonSet", "", ""},
		"DaemonSet, surge":         {"DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}", ""},
		"DaemonSet, OnDelete":      {"DaemonSet", onDelete, "until they are deleted"},
		"ReplicaSet":               {"ReplicaSet", "", ""},
		"ReplicationController":    {"ReplicationController", "", ""},
	} {
		cases[name+", upgraded"] = readiness{before: one(workload(w.kind, w.spec, good)), objects: one(workload(w.kind, w.spec, next)), warning: w.warning}
		broken := readiness{objects: one(workload(w.kind, w.spec, bad)), lack: "ImagePullBackOff"}
		if w.spec != onDelete && !strings.HasPrefix(w.kind, "Replica") {
			broken.before = one(workload(w.kind, w.spec, good))
		}
		cases[name+", broken"] = broken
	}
	quota := func(l *lab) {
		l.create(object("v1", "ResourceQuota", "q", "spec: {hard: {pods: 3}}"))
		l.Eventually("the quota counts", func() bool { return l.get("quota/q", ".status.used.pods") == "0" })
	}
	class := func(mode string) func(*lab) {
		return func(l *lab) {
			l.create(object("storage.k8s.io/v1", "StorageClass", "NS", "provisioner: example.com/none, volumeBindingMode: "+mode))
		}
	}
	pending := func(more ...string) []string {
		return one(claim(annotated("c", append(more, "sim.helmflow.io/outcome: hold")...), "storageClassName: NS"))
	}
	full, twoNodes := (*lab).addFullNode, pod(image, "", onBoth)
	rival := strings.NewReplacer("widgets.NS", "rivals.NS", "plural: widgets", "plural: rivals").Replace(crd("", "", ""))
	for name, c := range map[string]readiness{
		"Deployment, paused":                  {objects: one(workload("Deployment", "paused: true", bad)), warning: "it is paused"},
		"Deployment, of no pods":              {objects: one(workload("Deployment", "replicas: 0", bad))},
		"Deployment, short within its limit":  {prepare: quota, objects: one(workload("Deployment", "replicas: 4", good)), warning: "exceeded quota"},
		"Deployment, short beyond its limit":  {prepare: quota, objects: one(workload("Deployment", "replicas: 5", good)), lack: "exceeded quota"},
		"StatefulSet, not yet available":      {objects: one(workload("StatefulSet", "minReadySeconds: 600", good)), lack: "Available: 0/1"},
		"StatefulSet, partition above all":    {objects: one(workload("StatefulSet", "updateStrategy: {rollingUpdate: {partition: 5}}", good))},
		"DaemonSet, a full node is allowed":   {prepare: full, objects: one(workload("DaemonSet", "", twoNodes)), warning: "Unschedulable"},
		"DaemonSet, OnDelete and a full node": {prepare: full, objects: one(workload("DaemonSet", onDelete, twoNodes)), warning: "Unschedulable"},
		"DaemonSet, a full node is not allowed": {
			prepare: full, objects: one(workload("DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}", twoNodes)), lack: "Unschedulable",
		},
		"DaemonSet, a full node and a bad image": {prepare: full, objects: one(workload("DaemonSet", "updateStrategy: {rollingUpdate: {maxUnavailable: 2}}", pod(badImage, "", onBoth))), lack: "Available: 0/2"},
		"DaemonSet, over a quota": {prepare: func(l *lab) {
			l.deploy(workload("DaemonSet", "", twoNodes)) // Or the one pod might go to the full node.
			l.create(object("v1", "ResourceQuota", "q", "spec: {hard: {pods: 1}}"))
			l.Eventually("the quota counts", func() bool { return l.get("quota/q", ".status.used.pods") == "1" })
			l.addFullNode()
			l.Eventually("it wants two pods", func() bool { return l.get("daemonset/w", ".status.desiredNumberScheduled") == "2" })
		}, objects: one(workload("DaemonSet", "revisionHistoryLimit: 3", twoNodes)), warning: "Available: 1/2"},
		"DaemonSet, for no node":            {objects: one(workload("DaemonSet", "", pod(badImage, "", "nodeSelector: {never: matches}")))},
		"Pod":                               {objects: one(object("v1", "Pod", "p", "spec: "+good))},
		"Pod, broken":                       {objects: one(object("v1", "Pod", "p", "spec: "+bad)), lack: "ImagePullBackOff"},
		"Job":                               {objects: one(job("j", "", "succeed"))},
		"Job, failed":                       {objects: one(job("j", "", "fail")), lack: "Job/j failed"},
		"Job, running":                      {objects: one(job("j", "", "hold")), lack: "not finished"},
		"Job, suspended":                    {objects: one(job("j", "suspend: true", "succeed")), warning: "it is suspended"},
		"Job, queued":                       {objects: one(job("j, labels: {kueue.x-k8s.io/queue-name: q}", "suspend: true", "succeed")), lack: "not finished"},
		"claim, bound":                      {prepare: class("Immediate"), objects: one(claim("c", "storageClassName: NS"))},
		"claim, not provisioned":            {prepare: class("Immediate"), objects: pending(), lack: "phase Pending"},
		"claim, of no class":                {objects: pending(), lack: "phase Pending"},
		"claim, without its first consumer": {prepare: class("WaitForFirstConsumer"), objects: pending()},
		"claim, with its first consumer":    {prepare: class("WaitForFirstConsumer"), objects: pending("volume.kubernetes.io/selected-node: simulated"), lack: "phase Pending"},
		"CRD":                               {objects: one(crd("", "", ""))},
		"CRD, whose kind is taken":          {prepare: func(l *lab) { l.serve(crd("", "", "")) }, objects: one(rival), lack: "NamesAccepted is False"},
		"APIService":                        {objects: one(object("apiregistration.k8s.io/v1", "APIService", "v1.NS.example.com", "spec: {group: NS.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}"))},
		"kinds that are ready at once": {objects: []string{
			service("type: LoadBalancer, ports: [{port: 80}]"), object("policy/v1", "PodDisruptionBudget", "b", "spec: {minAvailable: 1, selector: {}}"),
			object("batch/v1", "CronJob", "c", "spec: {schedule: '@yearly', jobTemplate: {spec: {template: {spec: "+pod(badImage, "", "restartPolicy: Never")+"}}}}"),
		}},
	} {
		cases[name] = c
	}
	for name, c := range cases {
		t.Run(name, c.run)
	}
}

// It does not run beside other tests: a group that does not answer keeps namespaces from being searched.
func TestAnAPIServiceThatIsNotAvailableGivesAWarning(t *testing.T) {
	l := serialLab(t)
	l.deploy(object("apiregistration.k8s.io/v1", "APIService", "v1.NS.example.com",
		"spec: {group: NS.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: NS, name: none}}")).Says("ServiceNotFound")
	l.destroy()
}

func TestACustomResourceIsReadyWhenItsControllerSaysSo(t *testing.T) {
	l := newLab(t)
	l.serve(crd("", "", "subresources: {status: {}}"))
	report := func(status string) {
		l.Kubectl("patch", "widgets."+l.Namespace+".example.com", "a", "--subresource=status", "--type=merge", "-p", `{"status":`+status+`}`)
	}
	l.deploy(widget("a", "spec: {size: 1}")).NeverSays("warning")
	report(`{"observedGeneration":"1"}`)
	deploy := l.holds(widget("a", "spec: {size: 2}")).Start("deploy")
	deploy.Await("has not seen the change")
	report(`{"observedGeneration":"2"}`)
	deploy.Wait().Exits(0)
}

func TestAJobThatFailsAndExpiresDuringAnOutageFailsTheRelease(t *testing.T) {
	l := newLab(t, "waitForJobs: true")
	deploy := l.holds(job("j", "ttlSecondsAfterFinished: 0", "hold")).Start("deploy")
	deploy.Await("waiting for Job/j")
	var down atomic.Bool
	down.Store(true)
	l.Proxy.Intercept(func(faultproxy.Request) faultproxy.Fault {
		if down.Load() {
			return faultproxy.ConnectionReset()
		}
		return faultproxy.Pass()
	})
	deploy.Await("retrying")
	l.Finish("job=j", false)
	l.Eventually("the Job has failed, or is gone", func() bool {
		return !strings.HasSuffix(l.get("job/j", `.kind}{.status.conditions[?(@.type=="Failed")].status`), "Job")
	})
	down.Store(false)
	deploy.Wait().Exits(1).Says("BackoffLimitExceeded")
	l.deploy(job("j", "ttlSecondsAfterFinished: 0", "succeed"))
	l.Eventually("the Job has expired", func() bool { return l.get("job/j", ".kind") == "" })
}

func TestAJobThatIsDeletedWhileItRunsFailsTheRelease(t *testing.T) {
	l := newLab(t, "waitForJobs: true")
	deploy := l.holds(job("j", "ttlSecondsAfterFinished: 0", "hold")).Start("deploy")
	deploy.Await("waiting for Job/j")
	l.Kubectl("delete", "job/j")
	deploy.Wait().Exits(1).Says("its outcome is unknown")
}

func TestADependentRendersWithTheCRDsInAnotherReleasesTemplates(t *testing.T) {
	for _, wait := range []bool{true, false} {
		t.Run(fmt.Sprint("wait ", wait), func(t *testing.T) {
			l := newLab(t)
			// The apiserver establishes the chart's CRD only once this one has let go of the kind.
			l.create(strings.NewReplacer("widgets.NS", "rivals.NS", "plural: widgets", "plural: rivals", "name: v1", "name: v0").Replace(crd("", "", "")))
			l.Kubectl("wait", "--for=condition=Established", "crd/rivals."+l.Namespace+".example.com")
			l.holds(crd("", "", ""))
			l.Chart("user", l.manifest(configMap("saw", `data: {widgets: '{{ .Capabilities.APIVersions.Has "NS.example.com/v1/Widget" }}'}`)))
			l.Stack(fmt.Sprintf("releases: [{name: r, chart: ./c, wait: %t}, {name: user, chart: ./user, needs: [r]}]", wait))
			deploy := l.Start("deploy")
			deploy.Await("waiting for CustomResourceDefinition")
			l.Kubectl("delete", "crd", "rivals."+l.Namespace+".example.com")
			deploy.Wait().Exits(0)
			l.want("cm/saw", ".data.widgets", "true")
		})
	}
}
