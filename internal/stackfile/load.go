// Package stackfile reads a stack file and resolves it, for one environment,
// into the stacks of its clusters. docs/stack-file.md describes the format.
package stackfile

import (
	"cmp"
	"context"
	"io"
	"os"
	"slices"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/values"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
	"go.yaml.in/yaml/v3"
)

// DefaultPath is the stack file that an empty Options.Path means.
const DefaultPath = "helmflow.yaml"

// The limits of a stack. docs/stack-file.md states them.
const (
	maxFileSize  = 16 << 20
	maxStackSize = 64 << 20
	maxReadSize  = 512 << 20
	maxReleases  = 20_000
	// maxEntries bounds what defaults, clusters and selectors can multiply.
	maxEntries = 10_000_000
	// releaseEntries is what a release on one cluster counts for, before its lists.
	releaseEntries = 20
)

// Options say which stack to load, and how.
type Options struct {
	// Path is the stack file. "-" reads Stdin, and paths in it are then
	// relative to the working directory.
	Path        string
	Stdin       io.Reader
	Environment string
	// DefaultNamespace is that of releases which name none. Empty means "default".
	DefaultNamespace string

	// Selectors are Kubernetes label selectors, of which a release must match
	// one. Every release has the labels "name" and "namespace".
	Selectors    []string
	IncludeNeeds bool
	// MaySelectNone lets a selector match nothing.
	MaySelectNone bool
	Overrides     Overrides
	// Vars are arguments of --var. They win over CarriedVars, which come from a lock file or from another environment.
	Vars        []string
	CarriedVars map[string]string
	// Running has, by cluster and release, the variables that the environment runs. They stand in for those that are not given.
	Running map[string]map[string]Running

	// KnownRepository reports whether Helm's own configuration has a repository.
	KnownRepository func(name string) bool
	// LookupEnv is os.LookupEnv when nil.
	LookupEnv func(name string) (string, bool)

	// Offline only checks: it runs no sops and requires no environment
	// variable. The result must not be deployed.
	Offline bool
	// StructureOnly leaves out charts, values and repositories, for commands
	// that need only the releases, their order and their policies.
	StructureOnly bool
	// ChartsOnly leaves out values and manifests.
	ChartsOnly bool
	// StandIns goes with Offline. It decrypts what it has a key for, and puts a text that names its
	// source in the place of each value that cannot be had.
	StandIns bool
	// WithoutSecrets reads an environment for a comparison with what it runs, in a job that is for another.
	// It decrypts what it has a key for. It reads no sensitive file, and no environment variable but those of
	// PlainEnv: a layer of protocol.FormatRecorded takes their place. The result must not be deployed.
	WithoutSecrets bool
	PlainEnv       []string
	// Notifies reads the receivers' addresses and credentials, and requires them.
	// With NotifiesIfItCan, each is optional.
	Notifies, NotifiesIfItCan bool
	// Only leaves out the receivers that would get no message about that event, unless it is empty.
	Only api.Event
}

// Resolved is a stack file with everything applied and read.
type Resolved struct {
	Name        string
	Environment string
	Approval    Approval
	Budget      Budget
	Windows     *api.Windows
	// Lasting are those of Notify that may be left in the cluster.
	Notify, Lasting []api.Receiver
	// Clusters are sorted by wave. A stack without environments has one, with no name.
	Clusters []Cluster
	// Shared says that local mode must not change the environment.
	Shared bool
	// Partial says that some releases or clusters are left out.
	Partial bool
	// Vars are those that have one value for all clusters, and Given those that came from outside the file.
	Vars, Given map[string]string
	// Warnings are about flags that have no effect, and receivers that are left out.
	Warnings []string
	// Kept names the variables that were left to Options.Running.
	Kept []string
}

// Approval names the waves that wait for approval before they start.
type Approval struct {
	Waves []int `json:"waves,omitempty"`
	// Timeout is zero for the default.
	Timeout       api.Duration `json:"timeout,omitempty"`
	SkipUnchanged bool         `json:"skipUnchanged,omitempty"`
}

// Cluster is what one cluster gets. Clusters and releases may share slices and
// byte contents, so copy one before changing it.
type Cluster struct {
	Name string
	Wave int
	// KubeContext is Name unless the file gives another.
	KubeContext string
	// WorkerKey is the only one that its input may be sealed to, if it is set.
	WorkerKey string
	// Stack holds the selected releases, in the order of the files.
	Stack api.Stack
	// Declared holds the IDs of all releases, selected or not.
	Declared []string
	// Entries has, by their IDs, where they are declared. That is the same in every environment that reads the file.
	Entries map[string]string
	// Namespaces are where their records lie, each once.
	Namespaces []string
	// Sources are those of the selected releases, by ID.
	Sources map[string]Source
	// Adopters says that some release which is not selected has takeOwnership.
	Adopters bool
}

// Rollout groups the clusters into their waves.
func (r *Resolved) Rollout() api.Rollout {
	rollout := r.Settings()
	for i, cluster := range r.Clusters {
		if i == 0 || cluster.Wave != r.Clusters[i-1].Wave {
			rollout.Waves = append(rollout.Waves, api.Wave{Number: cluster.Wave, NeedsApproval: slices.Contains(r.Approval.Waves, cluster.Wave)})
		}
		wave := &rollout.Waves[len(rollout.Waves)-1]
		wave.Stacks = append(wave.Stacks, cluster.Stack)
		wave.MaxParallel = r.Budget.Parallel(len(wave.Stacks))
	}
	return rollout
}

// Load reads and resolves a stack. Unless ctx ends, the error is Faults.
func Load(ctx context.Context, options Options) (*Resolved, error) {
	options.Path = cmp.Or(options.Path, DefaultPath)
	options.DefaultNamespace = cmp.Or(options.DefaultNamespace, "default")
	if options.LookupEnv == nil {
		options.LookupEnv = os.LookupEnv
	}
	if options.WithoutSecrets {
		options.Offline, options.StandIns = true, true
	}
	l := &loader{Options: options, reported: map[Fault]bool{}}
	var resolved *Resolved
	if stack := l.readStack(); stack != nil {
		resolved = l.resolve(ctx, stack)
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if len(l.faults) > 0 {
		return nil, l.sortedFaults()
	}
	return resolved, nil
}

// Environments returns the names of a stack's environments. It leaves all faults to Load.
func Environments(options Options) []string { return keysOf(options, "environments") }

// Variables is Environments for the variables that the stack declares.
func Variables(options Options) []string { return keysOf(options, "vars") }

// Contexts is Environments for the kubeconfig contexts that they have for a cluster's name.
func Contexts(options Options, name string) (contexts []string) {
	for _, cluster := range clustersNamed(options, name) {
		contexts = append(contexts, cmp.Or(yamlfile.Text(cluster, "kubeContext"), name))
	}
	return contexts
}

// WorkerKey is Contexts for the first key that is pinned.
func WorkerKey(options Options, name string) (key string) {
	for _, cluster := range clustersNamed(options, name) {
		key = cmp.Or(key, yamlfile.Text(cluster, "workerKey"))
	}
	return key
}

func clustersNamed(options Options, name string) (found []*yaml.Node) {
	for _, environment := range rootEntries(options, "environments") {
		clusters := yamlfile.Get(environment.Value, "clusters")
		for i := 0; clusters != nil && i < len(clusters.Content); i++ {
			if yamlfile.Text(clusters.Content[i], "name") == name {
				found = append(found, clusters.Content[i])
			}
		}
	}
	return found
}

func rootEntries(options Options, field string) []yamlfile.Entry {
	l := &loader{Options: options, reported: map[Fault]bool{}}
	l.Path = cmp.Or(l.Path, DefaultPath)
	return yamlfile.Entries(yamlfile.Get(l.readRoot(), field))
}

func keysOf(options Options, field string) (names []string) {
	for _, entry := range rootEntries(options, field) {
		names = append(names, entry.Key.Value)
	}
	return names
}

// loader holds the state of one Load.
type loader struct {
	Options
	root *source

	// variables and everywhere are nil in a stack without vars. everywhere is the scope of the fields that are the same for all clusters.
	variables         *variables
	everywhere        *scope
	everywhereFilling filling

	warnings []string
	faults   Faults
	reported map[Fault]bool
	// stackSize, readSize and entries count towards the limits.
	stackSize, readSize, entries int

	declared                 []declaration
	repositories             []repository
	checks                   map[string]field[checkSpec]
	selectors                []selector
	overrides, usedOverrides []override

	parsed      values.Cache
	files       memo[string, file]
	valuesFiles memo[secretKey, valuesFile]
	readable    memo[valuesKey, bool]
	filledFiles memo[valuesKey, *readings[filledValues]]
	manifests   memo[secretKey, *manifestSet]
	localCharts memo[string, error]
	conditions  memo[string, error]
	flagLayers  memo[string, []api.Values]
	meanings    memo[valuesKey, string]
}

// secretKey names content that differs by whether it is decrypted.
type secretKey struct {
	name    string
	decrypt bool
}

// memo computes each key's value once.
type memo[K comparable, V any] map[K]V

func (m *memo[K, V]) get(key K, compute func() V) V {
	value, ok := (*m)[key]
	if !ok {
		value = compute()
		if *m == nil {
			*m = memo[K, V]{}
		}
		(*m)[key] = value
	}
	return value
}

// spend counts entries, and reports whether the stack is still within the limit.
func (l *loader) spend(entries int) bool {
	if l.entries += entries; l.entries > maxEntries {
		l.fault(position{source: l.root}, "over all its clusters the stack resolves to more than the limit of %d entries: split it", maxEntries)
	}
	return l.entries <= maxEntries
}
