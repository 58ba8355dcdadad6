package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/storage/driver"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/values"
)

// upgradeOptions are the flags of "helm upgrade".
type upgradeOptions struct {
	target    targetFlags
	run       runFlags
	restraint restraintFlags
	values    values.Flags
	release   api.Release
	access    api.Access
	dryRun    choice
	helm      helmVersionFlag
	method    choice

	install, wait, atomic, skipCRDs, devel, redeploy, hideNotes, hideSecret bool
	reuse, reset, resetThenReuse, recreate                                  bool
	keep                                                                    int
	caFile, certFile, keyFile, keyring, postRenderer                        string
	registryConfig, repositoryConfig                                        string
	postRendererArgs                                                        []string
}

func (o *upgradeOptions) add(cmd *cobra.Command) {
	o.target.add(cmd)
	o.run.add(cmd)
	o.run.addReason(cmd)
	o.restraint.add(cmd)
	o.addSource(cmd)
	flags, r := cmd.Flags(), &o.release
	flags.StringSliceVarP(&o.values.Files, "values", "f", nil, `values file, URL or "-"; may be repeated`)
	flags.StringArrayVar(&o.values.Set, "set", nil, "set values: key1=val1,key2=val2")
	flags.StringArrayVar(&o.values.SetString, "set-string", nil, "set string values")
	flags.StringArrayVar(&o.values.SetFile, "set-file", nil, "set values to the content of files")
	flags.StringArrayVar(&o.values.SetJSON, "set-json", nil, "set JSON values")
	flags.StringArrayVar(&o.values.SetLiteral, "set-literal", nil, "set one string value, taken literally")
	flags.BoolVar(&o.reuse, "reuse-values", false, "merge the given values over those of the deployed revision")
	flags.BoolVar(&o.reset, "reset-values", false, "use only the chart's values and the given ones")
	flags.BoolVar(&o.resetThenReuse, "reset-then-reuse-values", false, "use the chart's values, then the deployed revision's own, then the given ones")

	flags.BoolVarP(&o.install, "install", "i", false, "install the release if it does not exist")
	o.helm.add(cmd, "the Helm whose renderer and defaults to use")
	o.method.add(cmd, "server-side", "", "apply server-side (default: auto with Helm 4, and else false)", "true", "false", "auto")
	addWait(flags, &o.wait)
	addForce(cmd, &r.Policy)
	flags.BoolVar(&r.WaitForJobs, "wait-for-jobs", false, "with --wait, also wait until Jobs have finished")
	flags.Var(duration{&r.Timeout}, "timeout", "how long to wait for each hook and for readiness (default 5m)")
	flags.Var(duration{&r.TransientTimeout}, "transient-timeout", "how long a step keeps retrying transient faults (default 15m)")
	flags.Var(duration{&r.StaleAfter}, "stale-after", "age at which another tool's pending revision counts as dead (default 5m)")
	flags.BoolVar(&o.atomic, "rollback-on-failure", false, "roll a failed upgrade back, and uninstall a failed install; implies --wait")
	flags.BoolVar(&o.atomic, "atomic", false, "Helm 3's name for --rollback-on-failure")
	flags.BoolVar(&r.CleanupOnFail, "cleanup-on-fail", false, "delete the objects that a failed upgrade created")
	flags.BoolVar(&r.DisableHooks, "no-hooks", false, "run no hooks")
	flags.BoolVar(&o.skipCRDs, "skip-crds", false, "do not install the chart's crds/")
	flags.BoolVar(&r.SkipSchemaValidation, "skip-schema-validation", false, "do not check the values against the chart's schema")
	flags.BoolVar(&r.CreateNamespace, "create-namespace", false, "create the namespace if it does not exist")
	flags.BoolVar(&r.TakeOwnership, "take-ownership", false, "adopt existing objects, whoever owns them")
	flags.BoolVar(&o.recreate, "recreate", false, recreateUsage)
	flags.BoolVar(&o.redeploy, "redeploy", false, "make a new revision even if nothing has changed, as Helm always does")
	keep, err := strconv.Atoi(os.Getenv("HELM_MAX_HISTORY"))
	if err != nil {
		keep = 10
	}
	flags.IntVar(&o.keep, "history-max", keep, "most revisions to keep; 0 keeps all")
	flags.StringVar(&r.Helm.Description, "description", "", "the revision's description")
	flags.StringToStringVarP(&r.Helm.Labels, "labels", "l", nil, `labels for the release's record; "null" removes one`)
	flags.BoolVar(&r.Helm.SubNotes, "render-subchart-notes", false, "also render the notes of subcharts")
	flags.BoolVar(&r.Helm.EnableDNS, "enable-dns", false, "let templates look names up")
	flags.StringVar(&o.postRenderer, "post-renderer", "", "program that rewrites the manifest; local mode only")
	flags.StringArrayVar(&o.postRendererArgs, "post-renderer-args", nil, "an argument for the post-renderer; may be repeated")
	flags.BoolVar(&o.hideNotes, "hide-notes", false, "do not print the notes")
	flags.BoolVar(&o.hideSecret, "hide-secret", false, "with --dry-run, do not print Secrets")
	o.dryRun.value = "none"
	o.dryRun.add(cmd, "dry-run", "", "print the revision instead of making it", "client", "server", "true", "none", "false")
	flags.Lookup("dry-run").NoOptDefVal = "client"
	refuseLacking(flags)
}

func (o *upgradeOptions) addSource(cmd *cobra.Command) {
	flags, c := cmd.Flags(), &o.release.Chart
	flags.StringVar(&c.Version, "version", "", "the chart's version, or a range (default: the newest)")
	flags.StringVar(&c.Repo, "repo", "", "URL of the chart's repository")
	flags.BoolVar(&o.devel, "devel", false, "also consider pre-releases, unless --version is given")
	flags.BoolVar(&c.UpdateDependencies, "dependency-update", false, "resolve a local chart's missing dependencies anew, whatever Chart.lock says")
	flags.BoolVar(&c.Verify, "verify", false, "check the chart's provenance")
	flags.StringVar(&o.keyring, "keyring", "", "public keys for --verify (default: Helm's)")
	flags.StringVar(&o.access.Username, "username", "", "user name for the repository")
	flags.StringVar(&o.access.Password, "password", "", "password for the repository")
	flags.BoolVar(&o.access.PassCredentials, "pass-credentials", false, "send the credentials to other hosts that the repository's index names")
	flags.BoolVar(&o.access.PlainHTTP, "plain-http", false, "reach the registry without TLS")
	flags.BoolVar(&o.access.InsecureSkipTLSVerify, "insecure-skip-tls-verify", false, "do not check the repository's certificate")
	flags.StringVar(&o.caFile, "ca-file", "", "certificate authority of the repository")
	flags.StringVar(&o.certFile, "cert-file", "", "client certificate for the repository")
	flags.StringVar(&o.keyFile, "key-file", "", "key of that certificate")
	flags.StringVar(&o.registryConfig, "registry-config", "", "Helm's file of registry logins")
	flags.StringVar(&o.repositoryConfig, "repository-config", "", "Helm's file of repositories")
}

// stack turns the flags into a stack of one release.
func (o *upgradeOptions) stack(ctx context.Context, a *app, name, chart string) (stack api.Stack, err error) {
	r := o.release
	r.Name, r.Namespace = name, o.target.defaultNamespace()
	r.Wait, r.MaxHistory, r.Helm.UpgradeOnly = new(o.wait || o.atomic), &o.keep, !o.install
	r.HelmVersion, r.ServerSideApply, o.values.Helm = o.helm.version(), api.ServerSide(o.method.value), o.helm.version()
	if o.atomic {
		r.OnUpgradeFailure, r.OnInstallFailure = api.FailureRollback, api.FailureUninstall
	}
	if o.recreate {
		r.OnImmutableChange = api.ImmutableRecreate
	}
	if o.skipCRDs {
		r.CRDs = api.CRDsSkip
	}
	switch {
	case o.reset:
	case o.reuse:
		r.Helm.Reuse = api.ReuseAll
	case o.resetThenReuse:
		r.Helm.Reuse = api.ReuseOverrides
	default:
		r.Helm.Reuse = api.ReuseIfEmpty
	}
	if err := o.check(r); err != nil {
		return stack, err
	}
	if o.postRenderer != "" {
		program, err := exec.LookPath(o.postRenderer)
		if err != nil {
			return stack, fmt.Errorf("--post-renderer: %w", err)
		}
		r.Helm.PostRenderer = append([]string{program}, o.postRendererArgs...)
	}
	if err := r.Validate(); err != nil {
		return stack, err
	}
	if r.Values, err = o.values.Layers(ctx, a.stdin); err != nil {
		return stack, err
	}
	stack.Repositories, err = o.source(ctx, &r.Chart, chart)
	stack.Releases = []api.Release{r}
	return stack, err
}

func (o *upgradeOptions) check(r api.Release) error {
	switch method := r.WithDefaults().ServerSideApply; {
	case r.ForceConflicts && cmp.Or(method, api.ServerSideFalse) == api.ServerSideFalse:
		return errors.New("--force-conflicts is for server-side apply: add --server-side=true, or leave it out")
	case r.ForceReplace && method == api.ServerSideTrue:
		return errors.New("--force-replace writes whole objects, which --server-side=true cannot: leave one of the two out")
	case r.HelmVersion == api.Helm4 && o.postRenderer != "" && filepath.Base(o.postRenderer) == o.postRenderer:
		return fmt.Errorf("--post-renderer: to Helm 4, %[1]s is the name of a plugin, and helmflow runs no plugins: give its program's path, such as ./%[1]s", o.postRenderer)
	case driver.ContainsSystemLabels(o.release.Helm.Labels):
		return fmt.Errorf("--labels: these names are Helm's own: %s", strings.Join(driver.GetSystemLabels(), ", "))
	case o.hideSecret && (o.dryRun.value == "none" || o.dryRun.value == "false"):
		return errors.New("--hide-secret needs --dry-run")
	}
	return nil
}

// source fills in the chart, and returns the repository that the flags describe.
func (o *upgradeOptions) source(ctx context.Context, c *api.Chart, name string) (_ []api.Repository, err error) {
	for variable, path := range map[string]string{"HELM_REGISTRY_CONFIG": o.registryConfig, "HELM_REPOSITORY_CONFIG": o.repositoryConfig} {
		if path != "" {
			err = errors.Join(err, os.Setenv(variable, path))
		}
	}
	for path, content := range map[*string]*[]byte{&o.caFile: &o.access.CA, &o.certFile: &o.access.Cert, &o.keyFile: &o.access.Key, &o.keyring: &c.Keyring} {
		if *path != "" && err == nil && (path != &o.keyring || c.Verify) {
			*content, err = os.ReadFile(*path)
		}
	}
	if err != nil {
		return nil, err
	}
	if _, statErr := os.Stat(name); statErr == nil && c.Repo == "" || filepath.IsAbs(name) || strings.HasPrefix(name, ".") {
		c.Version, c.Repo = "", ""
		if c.Path, err = filepath.Abs(name); err != nil {
			return nil, err
		}
		return o.registriesOf(ctx, c.Path)
	}
	if c.Ref = name; o.devel && c.Version == "" {
		c.Version = ">0.0.0-0"
	}
	repository, err := o.repositoryOf(ctx, *c)
	return []api.Repository{repository}, err
}

// registriesOf returns those of a local chart's dependencies, to which Helm applies the flags too.
func (o *upgradeOptions) registriesOf(ctx context.Context, dir string) (registries []api.Repository, _ error) {
	metadata, unread := chartutil.LoadChartfile(filepath.Join(dir, "Chart.yaml")) // It may be an archive. Packing reports faults.
	seen := map[string]bool{}
	for i := 0; unread == nil && !reflect.ValueOf(o.access).IsZero() && i < len(metadata.Dependencies); i++ {
		if dep := metadata.Dependencies[i]; dep != nil && strings.HasPrefix(dep.Repository, "oci://") {
			registry, err := o.repositoryOf(ctx, api.Chart{Ref: dep.Name, Repo: dep.Repository})
			if err != nil {
				return nil, err
			}
			if !seen[registry.URL] {
				registries, seen[registry.URL] = append(registries, registry), true
			}
		}
	}
	return registries, nil
}

func (o *upgradeOptions) repositoryOf(ctx context.Context, c api.Chart) (api.Repository, error) {
	located, err := new(pack.UserConfig).Locate(ctx, c, nil)
	if err != nil {
		return api.Repository{}, err
	}
	repository, given := located.Repository, o.access
	repository.URL = cmp.Or(repository.URL, located.URL.String())
	if given.Username != "" || given.Password != "" {
		repository.Username, repository.Password, repository.Token = given.Username, given.Password, ""
	}
	if len(given.CA) > 0 {
		repository.CA = given.CA
	}
	if len(given.Cert)+len(given.Key) > 0 {
		repository.Cert, repository.Key = given.Cert, given.Key
	}
	repository.PlainHTTP = repository.PlainHTTP || given.PlainHTTP
	repository.PassCredentials = repository.PassCredentials || given.PassCredentials
	repository.InsecureSkipTLSVerify = repository.InsecureSkipTLSVerify || given.InsecureSkipTLSVerify
	return repository, nil
}
