package objects_test

import (
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/helmflow/helmflow/e2e/harness"
)

var plain = configMap("plain", "")

func TestACRDThatMovesToTheCRDsFolderStaysWithItsObjects(t *testing.T) {
	l := newLab(t)
	l.deploy(crd("", "", ""))
	l.create(widget("theirs", ""))
	intact := l.survives(widgetCRD, widgets+"theirs")
	l.Write("c/crds/widget.yaml", l.manifest(crd("", "", "")))
	l.holds(plain).Must("plan").Says("stays: the chart ships it in crds/").NeverSays("DESTRUCTIVE")
	l.Must("deploy").Says("stays: the chart ships it in crds/")
	intact()

	// Empty, only the chart can tell that it must stay.
	l.Kubectl("delete", strings.ReplaceAll(widgets, "NS", l.Namespace)+"theirs")
	intact = l.survives(widgetCRD)
	l.Must("rollback", l.Namespace+"/r", "1")
	l.Must("rollback", l.Namespace+"/r", "2").Says("ships it in crds/")
	l.Must("rollback", l.Namespace+"/r", "1")
	l.fails(plain, refused)
	l.destroy()
	intact()
}

func TestADroppedCRDGoesOnlyIfItHoldsNothingOfOthers(t *testing.T) {
	l := newLab(t)
	definition := crd("", "", "")
	l.deploy(definition)
	l.deploy(definition, widget("own", ""))
	intact := l.survives(widgetCRD, widgets+"own")
	l.deploy(widget("own", "")).Says("the release's Widget/own needs it")
	l.deploy(definition, widget("own", ""))
	intact()
	l.create(widget("theirs", ""))
	intact = l.survives(widgetCRD, widgets+"theirs")
	l.deploy(plain).Says("it holds Widget " + l.Namespace + "/theirs, which is not this release's")
	l.gone(widgets + "own")
	l.deploy(definition, widget("own", ""))
	l.destroy().Says("/theirs")
	intact()

	l.deploy(definition, widget("own", ""))
	l.Kubectl("delete", strings.ReplaceAll(widgets, "NS", l.Namespace)+"theirs")
	l.holds(plain).Must("plan").Says("DESTRUCTIVE: delete CustomResourceDefinition")
	l.Must("deploy").NeverSays("stays")
	l.gone(widgetCRD)
}

func TestDestroyKeepsANamespaceThatHoldsAnotherRelease(t *testing.T) {
	l := newLab(t)
	shared, own := l.Namespace+"-shared", l.Namespace+"-own"
	l.Write("k8s/all.yaml", l.manifest(namespace("NS-shared"), namespace("NS-own"), configMap("inside, namespace: NS-own", ""),
		strings.Replace(deployment("", "", ""), "name: w", "name: w, namespace: NS-own", 1), object("v1", "Service", "s, namespace: NS-own", "spec: {ports: [{port: 80}]}")))
	l.Stack("releases: [{name: r, manifests: [k8s]}]")
	l.Must("deploy")
	l.Helm("install", "theirs", "./app", "--namespace", shared)
	intact := l.survives("namespace/" + shared)

	terminal, stdin, err := pty.Open()
	l.Check(err)
	defer func() { _, _ = terminal.Close(), stdin.Close() }()
	destroy := l.Spawn(stdin, harness.Binary, "destroy")
	destroy.Await("Type yes")
	_, err = terminal.WriteString("yes\n")
	l.Check(err)
	prompt, _, _ := strings.Cut(destroy.Wait().Exits(0).Stderr, "Type yes")
	for _, verdict := range []string{"Namespace/" + shared + " stays: it holds", "release " + shared + "/theirs", "DESTRUCTIVE: delete Namespace " + own} {
		if !strings.Contains(prompt, verdict) {
			t.Errorf("want %q in the prompt:\n%s", verdict, prompt)
		}
	}
	intact()
	l.gone("namespace/" + own)
}

func TestADroppedNamespaceStaysForWhatIsInIt(t *testing.T) {
	for name, c := range map[string]struct {
		before, after, byHand []string
		why                   string
	}{
		"an object of the release's": {before: []string{configMap("a, namespace: NS-x", "")}, after: []string{configMap("a, namespace: NS-x", "")}, why: "ConfigMap/a needs it"},
		"a kept claim":               {before: []string{claim(annotated("a, namespace: NS-x", keep), "")}, why: "-x/a, which stays"},
		"what somebody has made":     {byHand: []string{secret("a, namespace: NS-x", "")}, why: "-x/a, which is not this release's"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.deploy(append(c.before, namespace("NS-x"))...)
			if c.byHand != nil {
				l.Write("x.yaml", l.manifest(c.byHand...))
				l.Tool("kubectl", "create", "-f", "x.yaml", "-n", l.Namespace+"-x").Exits(0)
			}
			intact := l.survives("namespace/NS-x")
			l.deploy(append(c.after, plain)...).Says(c.why)
			intact()
		})
	}
}

func TestTheNamespaceOfTheReleaseItselfIsNeverDeleted(t *testing.T) {
	l := newLab(t, "takeOwnership: true")
	intact := l.survives("namespace/NS")
	l.deploy(namespace("NS"))
	l.deploy(plain).Says("it holds the release itself")
	l.deploy(namespace("NS"))
	l.destroy().Says("it holds the release itself")
	l.deploy(namespace(annotated("NS", hook("pre-install"), `helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"`)))
	intact()
}

func TestADroppedClaimGoesUnlessSomethingUsesIt(t *testing.T) {
	l := newLab(t)
	mounting := func(name string) string {
		return "volumes: [{name: v, persistentVolumeClaim: {claimName: " + name + "}}]"
	}
	l.deploy(claim("existing", ""), claim("lent", ""), claim("unused", ""), claim("data-w-0", ""), deployment("", "", mounting("unused")))
	l.create(object("v1", "Pod", "borrower", "spec: "+pod(image, "", mounting("lent"))))
	intact := l.survives("pvc/existing", "pvc/lent", "pvc/data-w-0")
	set := workload("StatefulSet", "replicas: 0, volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]", pod(image, "", ""))
	l.deploy(deployment("", "", mounting("existing")), set).Says("Deployment/w needs it", "mounted by Pod "+l.Namespace+"/borrower", "StatefulSet/w needs it")
	intact()
	l.gone("pvc/unused")
}

func TestWhatIsSparedCanComeBackThoughItHadLostItsOwnershipMetadata(t *testing.T) {
	for name, lose := range map[string][]string{
		"its annotations": {"annotate", "meta.helm.sh/release-name-", "meta.helm.sh/release-namespace-"},
		"its label":       {"label", "app.kubernetes.io/managed-by-"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			all := []string{configMap("a", ""), claim("lent", "")}
			strip := func(object string) { l.Kubectl(append([]string{lose[0], object}, lose[1:]...)...) }
			l.deploy(all...)
			l.create(object("v1", "Pod", "borrower", "spec: "+pod(image, "", "volumes: [{name: v, persistentVolumeClaim: {claimName: lent}}]")))
			intact := l.survives("configmap/a", "pvc/lent")
			for _, bringBack := range []func(){func() { l.Must("rollback", l.Namespace+"/r", "1") }, func() { l.deploy(all...) }} {
				strip("configmap/a")
				strip("pvc/lent")
				l.deploy(plain, configMap(annotated("a", hook("pre-install")), "")).Says("ConfigMap/a stays", "PersistentVolumeClaim/lent stays")
				bringBack()
			}
			intact()
			intact = l.survives("pvc/lent")
			strip("pvc/lent")
			l.destroy().Says("PersistentVolumeClaim/lent stays")
			l.deploy(all...)
			intact()
		})
	}
}

func TestAClaimThatOldPodsMountGoesOnlyOnceTheNewOnesAreReady(t *testing.T) {
	l := newLab(t, "onUpgradeFailure: rollback")
	l.deploy(claim("data", ""), deployment("", "", "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"))
	intact := l.survives("pvc/data")
	l.fields = "onUpgradeFailure: rollback, " + brief
	l.fails(workload("Deployment", "", pod(badImage, "", ""))).Says("rolled back")
	intact()
	l.fields = ""
	l.deploy(deployment("", "", ""))
	l.gone("pvc/data")
}

func TestWhatSomebodyHasMadeInADeletedObjectsPlaceIsLeftAlone(t *testing.T) {
	charts, mine := secret("db", "stringData: {by: chart}"), secret("db", "stringData: {by: hand}")
	t.Run("a failed revision has dropped it", func(t *testing.T) {
		l := newLab(t)
		l.deploy(charts)
		l.fails(plain, refused)
		l.Kubectl("delete", "secret/db") // It has waited for a success.
		l.create(mine)
		intact := l.survives("secret/db")
		l.fails(charts).Says("invalid ownership metadata")
		l.destroy().Says("Secret/db stays")
		intact()
	})
	t.Run("a failed revision has added it", func(t *testing.T) {
		l := newLab(t, "cleanupOnFail: true")
		l.deploy(plain)
		l.fails(plain, charts, refused)
		l.create(mine)
		intact := l.survives("secret/db")
		l.fails(plain, charts).Says("invalid ownership metadata")
		l.deploy(plain, configMap("next", "")).Says("Secret/db stays")
		intact()
		l.want("secret/db", ".data.by", "aGFuZA==")
	})
}

func TestADroppedVolumeStaysWhileItsClaimDoes(t *testing.T) {
	l := newLab(t)
	volume := func(name string) string {
		return object("v1", "PersistentVolume", "NS-"+name, "spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}, claimRef: {namespace: NS, name: "+name+"}}")
	}
	l.deploy(volume("a"), volume("b"), claim(annotated("a", keep), ""), claim("b", ""))
	intact := l.survives("pv/NS-a", "pvc/a")
	l.deploy(plain).Says("it is bound to PersistentVolumeClaim")
	intact()
	l.gone("pv/NS-b", "pvc/b")
}

func TestAnUninstallSparesAnObjectWithAnyResourcePolicy(t *testing.T) {
	l := newLab(t)
	l.deploy(plain, configMap("pinned", ""), configMap(annotated("retained", "helm.sh/resource-policy: retain"), ""), configMap(annotated("blank", "helm.sh/resource-policy: null"), ""),
		object("v1", "List", annotated("list", keep), "items: ["+configMap("listed", "")+"]"))
	l.Kubectl("annotate", "configmap", "pinned", "helm.sh/resource-policy=keep")
	intact := l.survives("cm/retained", "cm/blank", "cm/listed", "cm/pinned")
	l.destroy().Says("ConfigMap/retained stays")
	intact()
	l.gone("cm/plain")
}

func TestWhatAFailedRevisionOnlyAdoptedOutlivesIt(t *testing.T) {
	l := newLab(t, "takeOwnership: true, retries: 1, onInstallFailure: uninstall, onUpgradeFailure: rollback")
	l.create(claim("data", ""))
	intact := l.survives("pvc/data")
	l.fails(claim("data", ""), plain, refused).Says("was there before")
	l.gone("cm/plain")
	l.deploy(plain)
	l.fails(claim("data", ""), plain, refused).Says("rolled back", "was there before")
	intact()
	l.deploy(claim("data", ""))
	l.deploy(plain)
	l.gone("pvc/data")
}

func TestADroppedObjectGoesUnlessItHasAnotherOwner(t *testing.T) {
	l := newLab(t)
	l.deploy(plain, configMap("bare", ""), configMap("moved", ""), configMap("argo", ""))
	l.Kubectl("annotate", "configmap", "bare", "argo", "meta.helm.sh/release-name-", "meta.helm.sh/release-namespace-")
	l.Kubectl("annotate", "--overwrite", "configmap", "moved", "meta.helm.sh/release-name=other")
	l.Kubectl("label", "--overwrite", "configmap", "argo", "app.kubernetes.io/managed-by=argocd")
	intact := l.survives("cm/moved", "cm/argo")
	l.deploy(plain).Says("belongs to the release "+l.Namespace+"/other", "belongs to argocd")
	intact()
	l.gone("cm/bare")
}

func TestAnObjectThatTwoGroupsServeSurvivesTheChangeOfGroup(t *testing.T) {
	l := newLab(t)
	const about = "{kind: Pod, namespace: NS, name: p}"
	l.deploy(object("v1", "Event", "e", "involvedObject: "+about))
	intact := l.survives("event/e")
	l.deploy(object("events.k8s.io/v1", "Event", "e", "regarding: "+about))
	intact()
}

func TestARefusedDeletionIsReportedAndFailsNoUpgrade(t *testing.T) {
	l := newLab(t)
	l.deploy(plain, configMap("guarded", ""))
	l.create(
		object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "NS", `spec: {validations: [{expression: "false", message: protected}], matchConstraints: {
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: NS}}, resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [configmaps]}]}}`),
		object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", "NS", "spec: {policyName: NS, validationActions: [Deny]}"))
	l.Eventually("the policy is in force", func() bool {
		return l.Tool("kubectl", "delete", "configmap", "guarded", "-n", l.Namespace, "--dry-run=server").Code != 0
	})
	l.deploy(plain).Says("ConfigMap/guarded stays, and must be deleted by hand", "protected")
}

func TestAnUninstallLeavesTheOperatorTimeToFinalizeItsResources(t *testing.T) {
	l := newLab(t)
	l.serve(crd("", "", ""))
	l.deploy(deployment("", "", ""), widget("a, finalizers: [example.com/drain]", ""))
	operator := l.survives("deployment/w")
	destroy := l.Start("destroy", "--yes")
	destroy.Await("finalizer example.com/drain")
	operator()
	l.Kubectl("patch", "widgets."+l.Namespace+".example.com", "a", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	destroy.Wait().Exits(0)
	l.gone("deployment/w")
}

func TestWhatTakesDataAlongIsDeletedOnlyOnceTheRevisionHasPassed(t *testing.T) {
	l := newLab(t, "test: true")
	l.serve(crd("", "", ""))
	precious := []string{
		claim("data", ""), widget("finalized, finalizers: [example.com/backup]", ""), widget("owner", ""),
		workload("StatefulSet", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}", pod("a", "", "")),
	}
	l.deploy(append(precious, plain, widget("simple", ""))...)
	uid := l.get(widgets+"owner", ".metadata.uid")
	l.create(claim("owned, ownerReferences: [{apiVersion: NS.example.com/v1, kind: Widget, name: owner, uid: "+uid+"}]", ""))
	names := []string{"pvc/data", widgets + "finalized", widgets + "owner", "statefulset/w"}
	intact := l.survives(append(names, "pvc/owned")...)
	l.fails(job(annotated("test", hook("test")), "", "fail"))
	l.gone("configmap/plain", widgets+"simple")
	intact()

	deploy := l.holds(plain).Start("deploy")
	l.Eventually("it is being deleted", func() bool { return l.get(widgets+"finalized", ".metadata.deletionTimestamp") != "" })
	l.Kubectl("patch", strings.ReplaceAll(widgets, "NS", l.Namespace)+"finalized", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	deploy.Wait().Exits(0)
	l.gone(names...)
}

func TestCleanupOnFailLeavesASecretThatSomebodyHasFilledIn(t *testing.T) {
	l := newLab(t, "cleanupOnFail: true")
	l.deploy(plain)
	const waits = `{apiVersion: v1, kind: Pod, metadata: {name: waits, labels: {hook: waits},
  annotations: {helm.sh/hook: post-upgrade, sim.helmflow.io/outcome: hold}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}`
	deploy := l.holds(plain, secret("token", ""), waits).Start("deploy")
	l.AwaitRunning("hook=waits")
	l.Kubectl("patch", "secret/token", "-p", `{"stringData": {"key": "only"}}`)
	l.Finish("hook=waits", false)
	deploy.Wait().Exits(1).Says("Secret/token stays: somebody has filled it in")
	l.want("secret/token", ".data.key", "b25seQ==")
}
