package stackfile

import (
	"reflect"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/access/policy"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// These types are the format: the decoder and the JSON Schema both follow them.

const apiVersion = "helmflow/v1"

type stackSpec struct {
	APIVersion   field[formatVersion]              `yaml:"apiVersion,required"`
	Name         field[dnsLabel]                   `yaml:"name,required"`
	Vars         variablesSpec                     `yaml:"vars"`
	Include      []field[string]                   `yaml:"include"`
	Environments map[string]field[environmentSpec] `yaml:"environments"`
	Checks       map[string]field[checkSpec]       `yaml:"checks"`
	Notify       []field[notifySpec]               `yaml:"notify"`
	content
}

type includedSpec struct {
	APIVersion field[formatVersion] `yaml:"apiVersion"`
	content
}

type content struct {
	Repositories []field[repositorySpec] `yaml:"repositories"`
	Defaults     settings                `yaml:"defaults"`
	Releases     []field[releaseSpec]    `yaml:"releases"`
}

type releaseSpec struct {
	Name field[releaseName] `yaml:"name,required"`
	settings
}

// settings are the fields of a release that defaults and overlays also have.
// The type says how a later one combines with an earlier one: a field replaces
// it, a slice appends, and a map or a struct merges.
type settings struct {
	deferred

	Namespace        field[dnsLabel]                 `yaml:"namespace"`
	StorageNamespace field[dnsLabel]                 `yaml:"storageNamespace"`
	Needs            field[[]field[string]]          `yaml:"needs"`
	Requires         field[[]field[requirementSpec]] `yaml:"requires"`
	Labels           map[string]field[string]        `yaml:"labels"`
	State            field[api.State]                `yaml:"state"`

	Chart        field[string]          `yaml:"chart"`
	Repo         field[repositoryURL]   `yaml:"repo"`
	Version      field[versionRange]    `yaml:"version"`
	Digest       field[archiveDigest]   `yaml:"digest"`
	ChartContent field[archiveText]     `yaml:"chartContent"`
	Manifests    field[[]field[string]] `yaml:"manifests"`
	Verify       field[bool]            `yaml:"verify"`
	Keyring      field[string]          `yaml:"keyring"`

	Values         []field[valuesSpec]        `yaml:"values"`
	Set            []field[assignment]        `yaml:"set"`
	SetString      []field[assignment]        `yaml:"setString"`
	ValuesFrom     []field[valuesFromSpec]    `yaml:"valuesFrom"`
	RequiredValues field[[]field[valuesPath]] `yaml:"requiredValues"`
	Patches        []field[patchSpec]         `yaml:"patches"`
	Images         field[[]imageSpec]         `yaml:"images"`
	Health         field[[]healthSpec]        `yaml:"health"`
	Drift          driftSpec                  `yaml:"drift"`
	Soak           field[soakSpec]            `yaml:"soak"`

	Timeout           field[duration]              `yaml:"timeout"`
	TransientTimeout  field[duration]              `yaml:"transientTimeout"`
	StaleAfter        field[duration]              `yaml:"staleAfter"`
	PauseTimeout      field[duration]              `yaml:"pauseTimeout"`
	Wait              field[bool]                  `yaml:"wait"`
	WaitForJobs       field[bool]                  `yaml:"waitForJobs"`
	Test              field[bool]                  `yaml:"test"`
	OnUpgradeFailure  field[upgradeFailure]        `yaml:"onUpgradeFailure"`
	OnInstallFailure  field[installFailure]        `yaml:"onInstallFailure"`
	OnImmutableChange field[api.OnImmutableChange] `yaml:"onImmutableChange"`
	Retries           field[int]                   `yaml:"retries"`
	CRDs              field[api.CRDPolicy]         `yaml:"crds"`
	MaxHistory        field[int]                   `yaml:"maxHistory"`

	CreateNamespace      field[bool] `yaml:"createNamespace"`
	TakeOwnership        field[bool] `yaml:"takeOwnership"`
	ForceReplace         field[bool] `yaml:"forceReplace"`
	CleanupOnFail        field[bool] `yaml:"cleanupOnFail"`
	DisableHooks         field[bool] `yaml:"disableHooks"`
	SkipSchemaValidation field[bool] `yaml:"skipSchemaValidation"`

	HelmVersion     field[helmVersion] `yaml:"helmVersion"`
	ServerSideApply field[serverSide]  `yaml:"serverSideApply"`
	ForceConflicts  field[bool]        `yaml:"forceConflicts"`
	PostRenderHooks field[bool]        `yaml:"postRenderHooks"`
}

type requirementSpec struct {
	Release releaseID    `yaml:"release,required"`
	Version versionRange `yaml:"version"`
}

// valuesSpec is a file's path or the text of an inline map.
type valuesSpec struct {
	path   string
	inline []byte
}

type valuesFromSpec struct {
	Secret      objectName  `yaml:"secret"`
	ConfigMap   objectName  `yaml:"configMap"`
	Env         envName     `yaml:"env"`
	File        string      `yaml:"file"`
	Key         string      `yaml:"key"`
	TargetPath  valuesPath  `yaml:"targetPath"`
	Optional    bool        `yaml:"optional"`
	AfterValues bool        `yaml:"afterValues"`
	Sensitive   field[bool] `yaml:"sensitive"`
}

type patchSpec struct {
	Patch  patchText         `yaml:"patch"`
	Path   string            `yaml:"path"`
	Target field[targetSpec] `yaml:"target"`
}

type targetSpec struct {
	Group              string `yaml:"group"`
	Version            string `yaml:"version"`
	Kind               string `yaml:"kind"`
	Name               string `yaml:"name"`
	Namespace          string `yaml:"namespace"`
	LabelSelector      string `yaml:"labelSelector"`
	AnnotationSelector string `yaml:"annotationSelector"`
}

type imageSpec struct {
	Name    string `yaml:"name,required"`
	NewName string `yaml:"newName"`
	NewTag  string `yaml:"newTag"`
	Digest  string `yaml:"digest"`
}

type healthSpec struct {
	Target targetSpec `yaml:"target,required"`
	Ready  condition  `yaml:"ready"`
	Failed condition  `yaml:"failed"`
	Ignore bool       `yaml:"ignore"`
}

type driftSpec struct {
	Mode   field[api.DriftMode]     `yaml:"mode"`
	Ignore field[[]driftIgnoreSpec] `yaml:"ignore"`
}

type driftIgnoreSpec struct {
	Target targetSpec    `yaml:"target"`
	Paths  []jsonPointer `yaml:"paths"`
}

type repositorySpec struct {
	deferred

	Name repositoryName `yaml:"name,required"`
	URL  repositoryURL  `yaml:"url,required"`
	Auth authSpec       `yaml:"auth"`
	transportSpec
}

type authSpec struct {
	Secret      objectName     `yaml:"secret"`
	UsernameEnv field[envName] `yaml:"usernameEnv"`
	PasswordEnv field[envName] `yaml:"passwordEnv"`
	TokenEnv    field[envName] `yaml:"tokenEnv"`
	transportSpec
}

type transportSpec struct {
	CA                    field[string] `yaml:"ca"`
	CAFile                field[string] `yaml:"caFile"`
	CertFile              field[string] `yaml:"certFile"`
	KeyFile               field[string] `yaml:"keyFile"`
	PlainHTTP             field[bool]   `yaml:"plainHttp"`
	PassCredentials       field[bool]   `yaml:"passCredentials"`
	InsecureSkipTLSVerify field[bool]   `yaml:"insecureSkipTlsVerify"`
}

type environmentSpec struct {
	Vars     variablesSpec              `yaml:"vars"`
	Defaults settings                   `yaml:"defaults"`
	Releases map[string]field[settings] `yaml:"releases"`
	Approval approvalSpec               `yaml:"approval"`
	Rollout  rolloutSpec                `yaml:"rollout"`
	Windows  field[windowsSpec]         `yaml:"windows"`
	Notify   []field[notifySpec]        `yaml:"notify"`
	Shared   bool                       `yaml:"shared"`
	Clusters []field[clusterSpec]       `yaml:"clusters,required"`
}

type rolloutSpec struct {
	deferred
	Soak        field[soakSpec]           `yaml:"soak"`
	MaxParallel field[share]              `yaml:"maxParallel"`
	MaxFailures field[int]                `yaml:"maxFailures"`
	OnFailure   field[api.RolloutFailure] `yaml:"onFailure"`
}

type soakSpec struct {
	For      duration        `yaml:"for,required"`
	Checks   []field[string] `yaml:"checks"`
	Failures int             `yaml:"failures"`
	Unknowns field[int]      `yaml:"unknowns"`
}

type checkSpec struct {
	deferred
	Prometheus field[prometheusSpec] `yaml:"prometheus"`
	HTTP       field[httpSpec]       `yaml:"http"`
	Job        field[string]         `yaml:"job"`
	Pass       field[string]         `yaml:"pass"`
	Every      field[duration]       `yaml:"every"`
	Auth       authSpec              `yaml:"auth"`
}

type prometheusSpec struct {
	URL     checkURL                 `yaml:"url"`
	Service serviceName              `yaml:"service"`
	Headers map[string]field[string] `yaml:"headers"`
	Query   string                   `yaml:"query,required"`
}

type httpSpec struct {
	URL     checkURL                 `yaml:"url"`
	Service serviceName              `yaml:"service"`
	Headers map[string]field[string] `yaml:"headers"`
}

type approvalSpec struct {
	Waves         []field[wave] `yaml:"waves,required"`
	Timeout       duration      `yaml:"timeout"`
	SkipUnchanged bool          `yaml:"skipUnchanged"`
}

type windowsSpec struct {
	TimeZone field[timeZone]     `yaml:"timeZone,required"`
	Allow    []field[periodSpec] `yaml:"allow"`
	Deny     []field[periodSpec] `yaml:"deny"`
}

type periodSpec struct {
	Days   []string `yaml:"days"`
	From   string   `yaml:"from"`
	To     string   `yaml:"to"`
	Reason string   `yaml:"reason"`
}

type notifySpec struct {
	Events   []api.Event        `yaml:"events"`
	Slack    field[slackSpec]   `yaml:"slack"`
	Webhook  field[webhookSpec] `yaml:"webhook"`
	GitHub   field[githubSpec]  `yaml:"github"`
	GitLab   field[gitlabSpec]  `yaml:"gitlab"`
	Optional bool               `yaml:"optional"`
}

type slackSpec struct {
	URLEnv field[envName] `yaml:"urlEnv"`
	Secret secretName     `yaml:"secret"`
}

type webhookSpec struct {
	URL       receiverURL    `yaml:"url"`
	URLEnv    field[envName] `yaml:"urlEnv"`
	SecretEnv field[envName] `yaml:"secretEnv"`
	Secret    secretName     `yaml:"secret"`
}

type githubSpec struct {
	Repository string `yaml:"repository"`
	forgeSpec
}

type gitlabSpec struct {
	Project string `yaml:"project"`
	forgeSpec
}

type forgeSpec struct {
	URL      receiverURL    `yaml:"url"`
	TokenEnv field[envName] `yaml:"tokenEnv"`
	Secret   secretName     `yaml:"secret"`
}

type clusterSpec struct {
	Name        placeName                  `yaml:"name,required"`
	Wave        wave                       `yaml:"wave"`
	KubeContext string                     `yaml:"kubeContext"`
	WorkerKey   workerKey                  `yaml:"workerKey"`
	Vars        variablesSpec              `yaml:"vars"`
	Releases    map[string]field[settings] `yaml:"releases"`
}

type (
	formatVersion  string
	upgradeFailure api.OnFailure
	installFailure api.OnFailure
)

// choices holds the words that each enumerated type allows.
var choices = map[reflect.Type][]string{
	reflect.TypeFor[formatVersion]():         {apiVersion},
	reflect.TypeFor[api.State]():             {"present", "ignored", "absent"},
	reflect.TypeFor[api.OnImmutableChange](): {"fail", "recreate"},
	reflect.TypeFor[upgradeFailure]():        {"keep", "rollback", "pause"},
	reflect.TypeFor[installFailure]():        {"keep", "uninstall", "pause"},
	reflect.TypeFor[api.RolloutFailure]():    {"stop", "pause", "rollback-wave", "rollback"},
	reflect.TypeFor[api.Event]():             convert(protocol.Events, func(event api.Event) string { return string(event) }),
	reflect.TypeFor[policyWord]():            {"Policy"},
	reflect.TypeFor[policy.Right]():          {"read", "deploy", "operate", "approve", "override"},
	reflect.TypeFor[api.CRDPolicy]():         {"create", "update", "skip"},
	reflect.TypeFor[api.DriftMode]():         {"off", "warn", "correct"},
}
