package apply

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
)

func object(t *testing.T, fields string) kube.Object {
	t.Helper()
	parsed, err := kube.Parse("---\n{" + fields + "}")
	require.NoError(t, err)
	return kube.Object{Unstructured: parsed[0]}
}

func configMap(t *testing.T, name, metadata string) kube.Object {
	t.Helper()
	return object(t, "apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+", "+metadata+"}")
}

func TestAReleaseChangesOnlyWhatIsItsOwnOrWhatItWasToldToTake(t *testing.T) {
	const (
		managed = "labels: {app.kubernetes.io/managed-by: Helm}, "
		ours    = "annotations: {meta.helm.sh/release-name: app, meta.helm.sh/release-namespace: shop}"
		theirs  = "annotations: {meta.helm.sh/release-name: app, meta.helm.sh/release-namespace: other, helm.sh/hook: pre-install}"
		aHooks  = "annotations: {helm.sh/hook: pre-install}"
	)
	target := configMap(t, "a", "")
	for _, c := range []struct {
		live                   string
		earlier, hooked, takes bool
		// broken says that a failed revision may have deleted the earlier one.
		broken  bool
		refusal string
	}{
		{live: managed + ours},
		{live: "", earlier: true, broken: true, refusal: "no Helm release"},
		{live: "managedFields: [{manager: helm}]", earlier: true, broken: true},
		{live: ours, refusal: "no Helm release"},
		{live: "", refusal: "no Helm release"},
		{live: "", earlier: true},
		{live: "", takes: true},
		{live: managed + theirs, earlier: true, refusal: "the release other/app"},
		{live: managed + theirs, hooked: true, refusal: "the release other/app"},
		{live: managed + theirs, takes: true},
		{live: aHooks, hooked: true},
		{live: aHooks, refusal: "no Helm release"},
		{live: "", hooked: true, refusal: "no Helm release"},
	} {
		change := &Change{Release: Release{"app", "shop"}, TakeOwnership: c.takes}
		if c.earlier {
			change.Earlier = []Earlier{{Object: target, Unbroken: !c.broken}}
		}
		if c.hooked {
			change.Hooks = func() ([]kube.Object, error) { return []kube.Object{target}, nil }
		}
		err := change.mayChange(t.Context(), target, configMap(t, "a", c.live).Unstructured)
		if c.refusal == "" {
			require.NoError(t, err, "%+v", c)
			continue
		}
		require.ErrorContains(t, err, "belongs to "+c.refusal, "%+v", c)
		require.Equal(t, api.ReasonOwner, fault.Classify(err).Reason)
	}
}

func TestWhatIsDroppedComesOnceInItsNewestForm(t *testing.T) {
	newest := configMap(t, "twice", "labels: {form: new}")
	change := &Change{Target: []kube.Object{configMap(t, "stays", "")}, Earlier: []Earlier{
		{Object: configMap(t, "stays", ""), Applied: true}, {Object: configMap(t, "twice", ""), Applied: true},
		{Object: configMap(t, "failed", "")}, {Object: newest}, {Object: configMap(t, "''", "")},
	}}
	require.Equal(t, []Earlier{{Object: newest, Applied: true}, {Object: configMap(t, "failed", "")}}, change.Dropped())
}

func TestAPatchHoldsOnlyTheDifferenceAndIsConditionalIfItReplacesAList(t *testing.T) {
	for _, c := range []struct {
		from, to, want string
		conditional    bool
	}{
		{"{a: 1, b: [1]}", "{a: 1, b: [1]}", `{}`, false},
		{"{a: {b: 1, c: 2}}", "{a: {b: 1}}", `{"spec":{"a":{"c":null}}}`, false},
		{"{a: 9007199254740992}", "{a: 9007199254740993}", `{"spec":{"a":9007199254740993}}`, false},
		{"{a: {b: [1]}}", "{a: {b: [1, 2]}}", `{"spec":{"a":{"b":[1,2]}}}`, true},
		{"{}", "{a: [1]}", `{"spec":{"a":[1]}}`, false},
	} {
		const widget = "apiVersion: example.com/v1, kind: Widget, spec: "
		changes, holdsList := difference(object(t, widget+c.from).Object, object(t, widget+c.to).Object)
		got, err := json.Marshal(changes)
		require.NoError(t, err)
		require.Equal(t, c.want, string(got))
		require.Equal(t, c.conditional, holdsList, c.want)
	}
}

func TestMetadataThatHelmRefusesIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	require.NoError(t, checkMetadata(configMap(t, "a", "labels: {a: null, b: '1'}, annotations: null")))
	require.ErrorContains(t, checkMetadata(configMap(t, "''", "generateName: a-")), "has no name")
	require.ErrorContains(t, checkMetadata(configMap(t, "a", "labels: [a]")), "metadata.labels is not a map")
	require.ErrorContains(t, checkMetadata(configMap(t, "a", "annotations: {port: 80}")), "port in metadata.annotations is not a string")
}

func TestAJobHasExpiredOnceItsTTLHasPassedSinceItsEnd(t *testing.T) {
	job := func(spec, condition string) kube.Object {
		ended := time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)
		return object(t, "apiVersion: batch/v1, kind: Job, spec: {"+spec+"}, status: {conditions: [{type: "+condition+", status: 'True', lastTransitionTime: '"+ended+"'}]}")
	}
	require.True(t, expired(job("ttlSecondsAfterFinished: 60", "Complete").Unstructured))
	require.True(t, expired(job("ttlSecondsAfterFinished: 0", "Failed").Unstructured))
	require.False(t, expired(job("ttlSecondsAfterFinished: 7200", "Complete").Unstructured))
	require.False(t, expired(job("ttlSecondsAfterFinished: 0", "Suspended").Unstructured))
	require.False(t, expired(WithoutTTL(job("ttlSecondsAfterFinished: 0", "Complete")).Unstructured))
}
