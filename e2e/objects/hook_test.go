package objects_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARepeatedInstallAdoptsWhatItsHooksHaveMade(t *testing.T) {
	l := newLab(t, "timeout: 3s")
	install := hook("pre-install")
	chart := func(image, setting string) []string {
		return []string{
			claim(annotated("kept", install, keep), ""), claim(annotated("unmarked", install), ""), namespace(annotated("NS-x", install)), crd(annotated("", install), "", ""),
			secret(annotated("login", install), "stringData: {password: '{{ randAlphaNum 20 }}', url: "+setting+", "+setting+": x}"),
			configMap(annotated("settings", install, "helm.sh/hook-delete-policy: hook-failed"), "data: {"+setting+": x}"),
			workload("Deployment", "", pod(image, "", "volumes: [{name: v, persistentVolumeClaim: {claimName: kept}}]")),
		}
	}
	l.fails(chart(badImage, "one")...).Says("ImagePullBackOff")
	intact, password := l.survives("pvc/kept", "pvc/unmarked", "namespace/NS-x", widgetCRD, "secret/login"), l.get("secret/login", ".data.password")
	l.fields = ""
	l.deploy(chart(image, "two")...)
	intact()
	l.want("secret/login", ".data", `{"password":"`+password+`","two":"eA==","url":"dHdv"}`)
	l.want("cm/settings", ".data", `{"two":"x"}`)
	l.WantHistory("r", "1:failed 2:deployed")
}

func TestARepeatedInstallReplacesAHooksClaimOnlyIfItNeverHeldAnything(t *testing.T) {
	l := newLab(t)
	claims := func(class string) []string {
		return []string{
			claim(annotated("bound", hook("pre-install")), "storageClassName: "+class),
			claim(annotated("pending", hook("pre-install"), "sim.helmflow.io/outcome: hold"), "storageClassName: "+class),
		}
	}
	l.fails(append(claims("wrong"), refused)...)
	l.Eventually("the claim is bound", func() bool { return l.get("pvc/bound", ".status.phase") == "Bound" })
	intact := l.survives("pvc/bound")
	l.deploy(claims("right")...).Says("PersistentVolumeClaim/bound stays as it was")
	intact()
	l.want("pvc/pending", ".spec.storageClassName", "right")
}

func TestAnInstallAfterAnUninstallFindsItsKeptHooksAgain(t *testing.T) {
	l := newLab(t)
	chart := []string{claim(annotated("data", hook("pre-install")), ""), secret(annotated("login", hook("pre-install"), keep), "stringData: {password: '{{ randAlphaNum 20 }}'}")}
	l.deploy(chart...)
	intact, password := l.survives("pvc/data", "secret/login"), l.get("secret/login", ".data.password")
	l.destroy()
	l.deploy(chart...)
	intact()
	l.want("secret/login", ".data.password", password)
}

func TestAnUpgradeHookReplacesAClaimOnlyIfTheChartSaysSo(t *testing.T) {
	l := newLab(t)
	always := hook("pre-install,pre-upgrade")
	hooks := []string{claim(annotated("data", always), ""), claim(annotated("scratch", always, "helm.sh/hook-delete-policy: before-hook-creation"), ""), crd(annotated("", always), "", "")}
	l.deploy(hooks...)
	intact, scratch := l.survives("pvc/data", widgetCRD), l.get("pvc/scratch", ".metadata.uid")
	l.holds(append(hooks, plain)...).Must("plan").Says("PersistentVolumeClaim/data stays", "DESTRUCTIVE: delete PersistentVolumeClaim "+l.Namespace+"/scratch")
	l.Must("deploy")
	intact()
	if l.get("pvc/scratch", ".metadata.uid") == scratch {
		t.Error("the scratch claim was not replaced")
	}
}

func TestAClaimThatAHookHasOnlyFoundOutlivesItsDeletePolicy(t *testing.T) {
	l := newLab(t)
	passing := func(name string) string {
		return claim(annotated(name, hook("pre-upgrade"), "helm.sh/hook-delete-policy: 'before-hook-creation,hook-succeeded'"), "")
	}
	l.deploy(claim("regular", ""), claim(annotated("scratch", hook("pre-install")), ""))
	l.create(claim("theirs", ""))
	intact := l.survives("pvc/regular", "pvc/theirs")
	l.holds(passing("regular"), passing("theirs"), claim(annotated("scratch", hook("pre-upgrade"), "helm.sh/hook-delete-policy: hook-succeeded"), ""))
	l.Must("plan").Says("DESTRUCTIVE: delete PersistentVolumeClaim " + l.Namespace + "/scratch").NeverSays("scratch stays")
	l.Must("deploy").Says("PersistentVolumeClaim/regular stays", "PersistentVolumeClaim/theirs stays").NeverSays("scratch stays")
	l.Must("deploy", "--redeploy")
	intact()
	l.gone("pvc/scratch")
}

func TestARepeatedInstallTakesAMendedSettingBesideARandomOne(t *testing.T) {
	l := newLab(t)
	settings := func(host string) string {
		return configMap(annotated("ini", hook("pre-install")), `data: {ini: "host = `+host+`\nkey = {{ randAlphaNum 20 }}"}`)
	}
	l.fails(settings("wrong"), refused)
	first := l.get("cm/ini", ".data.ini")
	l.fails(settings("wrong"), refused)
	l.want("cm/ini", ".data.ini", first)
	l.deploy(settings("right")).Says("ConfigMap/ini gets new random values")
	if got := l.get("cm/ini", ".data.ini"); !strings.HasPrefix(got, "host = right\n") {
		t.Errorf("got %q", got)
	}
}

func TestAKeptJobIsSparedOnlyARepeatOfTheSameWork(t *testing.T) {
	l := newLab(t)
	migration := func(version string) string { return job(annotated("migrate", hook("pre-install"), keep), "", version) }
	l.fails(migration("one"), refused)
	l.fails(migration("one"), refused).Says("does not run again")
	l.WantDid("create", "jobs", 1)
	l.deploy(migration("two"))
	l.destroy()
	l.deploy(migration("two"))
	l.WantDid("create", "jobs", 3)
}

func TestAHookLeavesAnotherReleasesObjectAlone(t *testing.T) {
	l := newLab(t)
	l.Helm("install", "theirs", "./app")
	intact := l.survives("cm/theirs")
	l.holds(configMap(annotated("theirs", hook("pre-install")), "")).Run("plan").Exits(1).Says("this will fail", "belongs to the release")
	l.Run("deploy").Exits(1).Says("belongs to the release " + l.Namespace + "/theirs")
	intact()
}

func TestAHooksObjectBecomesARegularOneAndBack(t *testing.T) {
	l := newLab(t, "waitForJobs: true")
	install := hook("pre-install")
	hooks := []string{claim(annotated("data", install), ""), configMap(annotated("a", install), "data: {old: x}"), job(annotated("j", install), "", "succeed")}
	l.deploy(hooks...)
	intact := l.survives("pvc/data", "cm/a")
	l.holds(claim("data", ""), configMap("a", "data: {new: x}"), job("j", "", "again")).Must("plan").NeverSays("fail")
	l.Must("deploy")
	l.want("cm/a", ".data} {.metadata.annotations", `{"new":"x"} {"meta.helm.sh/release-name":"r","meta.helm.sh/release-namespace":"NS"}`)
	l.WantDid("create", "jobs", 2)
	l.deploy(claim(annotated("data", hook("pre-upgrade"), "helm.sh/hook-delete-policy: before-hook-creation"), ""), hooks[1]).Says("the chart ships it as a hook")
	intact()
	l.gone("job/j")

	l.create(configMap(annotated("foreign", install), ""))
	l.fails(configMap("foreign", "")).Says("invalid ownership metadata")
}

func TestARepeatedInstallRendersItsOwnRevision(t *testing.T) {
	l := newLab(t, "waitForJobs: true")
	const name = "'migrate-{{ .Release.Revision }}-{{ .Release.IsInstall }}'"
	l.fails(job(name, "", "fail"))
	l.deploy(job(name, "", "succeed"))
	l.want("job/migrate-2-true", ".status.succeeded", "1")
	l.gone("job/migrate-1-true")
}

func TestAnInstallThatHelmShowedRevisionOneIsUnchanged(t *testing.T) {
	l := newLab(t)
	l.holds(configMap("a", "data: {revision: '{{ .Release.Revision }}'}"))
	l.Helm("install", "r", "./c")
	l.Helm("uninstall", "r", "--keep-history")
	l.Helm("install", "r", "./c", "--replace")
	l.Must("deploy", "-o", "json").Phases("r:unchanged")
}

func TestAHooksLogIsShownByItsOutputPolicy(t *testing.T) {
	l := newLab(t, "values: [{token: starting}]")
	logged := func(name, policy, outcome string) string {
		return job(annotated(name, hook("pre-install,pre-upgrade"), "helm.sh/hook-delete-policy: 'hook-succeeded,hook-failed'", "helm.sh/hook-output-log-policy: "+policy), "", outcome)
	}
	lastLine := l.Cluster.LogLines()[2]
	l.deploy(logged("loud", "hook-succeeded", "succeed"), logged("quiet", "hook-failed", "succeed")).
		Says("output of the hook pre-install Job/loud", lastLine, "container: [redacted]").NeverSays("output of the hook pre-install Job/quiet", "starting")
	output := l.holds(logged("quiet", "hook-failed", "fail")).Run("deploy", "-o", "json").Exits(1).Release("r").HookOutput
	if len(output) != 1 || output[0].Hook != "pre-upgrade Job/quiet" || !strings.HasSuffix(output[0].Log, lastLine) {
		t.Errorf("the output is %q", output)
	}
	l.holds(logged("loud", "hook-succeeded", "succeed")).Must("upgrade", "r", "./c").Says(lastLine)
}

func TestWhatAHooksPodNeedsGoesBeforeIt(t *testing.T) {
	l := newLab(t, "timeout: 60s")
	early := func(name string) string { return annotated(name, hook("pre-install")) }
	l.deploy(
		strings.Replace(job(early("a-migrate"), "", "succeed"), "restartPolicy: Never", "restartPolicy: Never, serviceAccountName: migrator", 1),
		object("v1", "ServiceAccount", early("migrator"), ""), object("rbac.authorization.k8s.io/v1", "Role", early("reads"), ""),
		object("rbac.authorization.k8s.io/v1", "RoleBinding", early("may"), "roleRef: {kind: Role, name: reads}, subjects: [{kind: ServiceAccount, name: migrator}]"),
		configMap(early("other"), ""),
	)
	var created []string
	for _, write := range l.Writes() {
		if name := write.Name; slices.Contains([]string{"a-migrate", "migrator", "reads", "may", "other"}, name) && !slices.Contains(created, name) {
			created = append(created, name)
		}
	}
	require.Equal(t, []string{"may", "migrator", "reads", "a-migrate", "other"}, created)
}
