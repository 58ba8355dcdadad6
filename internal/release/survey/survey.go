// Package survey reads the releases that a cluster has, and finds out where their charts have come from. A record does
// not say, so a repository counts only if its chart renders to what the record holds. It writes nothing.
package survey

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/chart/fetch"
	"github.com/helmflow/helmflow/internal/chart/pack"
	"github.com/helmflow/helmflow/internal/chart/render"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/importer/installed"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/precedence"
	"github.com/helmflow/helmflow/internal/run/protocol"
	"github.com/helmflow/helmflow/internal/warn"
)

// atOnce bounds the releases at work.
const atOnce = 8

// Options say where to look.
type Options struct {
	Cluster *kube.Cluster
	Driver  record.Driver
	// Namespace is that of the records. Empty means all.
	Namespace string
	// Repositories are those in which a chart may lie, the likeliest first.
	Repositories []api.Repository
}

type survey struct {
	Options
	engine  *engine.Engine
	started time.Time
	// catalogs returns, for each repository, its charts' versions. A registry has none.
	catalogs []func() (map[string][]string, error)
}

// Releases returns all that are installed, in the order of their names.
func Releases(ctx context.Context, options Options) ([]installed.Release, error) {
	ctx = warn.To(kube.ReadOnly(ctx), func(redact.Text) {})
	histories, err := record.All(ctx, options.Cluster, options.Driver, options.Namespace)
	if err != nil {
		return nil, err
	}
	pool := render.NewPool(runtime.GOMAXPROCS(0))
	defer pool.Close()
	s := &survey{Options: options, started: time.Now(), engine: &engine.Engine{
		Cluster: func(string) (*kube.Cluster, error) { return options.Cluster, nil }, Driver: options.Driver,
		Renderer: pool, Charts: fetch.NewFetcher(fetch.Options{Parser: pool, CacheDir: fetch.UserCache()}),
	}}
	for _, repository := range options.Repositories {
		s.catalogs = append(s.catalogs, sync.OnceValues(func() (map[string][]string, error) {
			if strings.HasPrefix(repository.URL, "oci://") {
				return nil, nil
			}
			return s.engine.Charts.Catalog(ctx, repository, s.started)
		}))
	}
	maps.DeleteFunc(histories, func(_ string, history record.History) bool { return len(history.SinceUninstall()) == 0 })
	ids := slices.Sorted(maps.Keys(histories))
	releases := make([]installed.Release, len(ids))
	var running errgroup.Group
	running.SetLimit(atOnce)
	for i, id := range ids {
		running.Go(func() (err error) { releases[i], err = s.read(ctx, histories[id]); return err })
	}
	return releases, running.Wait()
}

func (s *survey) read(ctx context.Context, history record.History) (installed.Release, error) {
	newest := history.Newest()
	found := installed.Release{Name: newest.Name, Namespace: newest.Meta.Namespace, Stack: history.Claim().String(), HelmVersion: api.Helm3}
	if head, deployed := history.SinceUninstall().Deployed(); deployed {
		history = history.Before(head.Revision + 1)
	}
	if !newest.Deployed() {
		found.Unsettled = fmt.Sprintf("its revision %d is %s, so a deploy makes another, from the chart and the values of revision %d",
			newest.Revision, newest.Status, history.Newest().Revision)
	}
	store := record.NewStore(s.Cluster, s.Driver, found.Namespace, found.Name)
	body, err := store.Body(ctx, history.Newest())
	if errors.Is(err, record.ErrCorrupt) {
		found.Unsourced = "its record is corrupt"
		return found, nil
	} else if err != nil || found.Stack != "" {
		return found, err
	}
	if namespace := body.Namespace(); namespace != "" && namespace != found.Namespace {
		found.Namespace, found.StorageNamespace = namespace, found.Namespace
	}
	if found.Chart, found.Version = body.ChartMetadata().Name, body.ChartMetadata().Version; body.ByHelm4() {
		found.HelmVersion = api.Helm4
	}
	decoder := json.NewDecoder(bytes.NewReader(body.Config()))
	decoder.UseNumber()
	_ = decoder.Decode(&found.Values) // A record may have no values.
	integers := noteValues(&found, body)
	err = s.findSources(ctx, &found, history, store, guesses(integers))
	for _, one := range integers {
		if slices.Contains(found.Sets, one.argument) {
			one.remove() // An edit of it would have no effect.
		}
	}
	return found, err
}

// findSources tries each repository that may have the chart.
func (s *survey) findSources(
	ctx context.Context, found *installed.Release, history record.History, store *record.Store, guesses [][]string,
) error {
	var others []string
	for i, repository := range s.Repositories {
		catalog, err := s.catalogs[i]()
		if err == nil && catalog != nil && !slices.Contains(catalog[found.Chart], found.Version) {
			continue
		}
		why, name := "", cmp.Or(repository.Name, pack.Redact(repository.URL))
		if err != nil {
			why = "could not be read: " + err.Error()
		} else if why, err = s.try(ctx, found, repository, history, store, guesses); err != nil {
			return err
		}
		if why == "" {
			found.Sources = append(found.Sources, repository)
		} else if why != lacksIt {
			others = append(others, name+" "+why)
		}
	}
	if len(found.Sources) == 0 {
		found.Unsourced = cmp.Or(strings.Join(others, "; "), "no repository has it")
	}
	return nil
}

const (
	lacksIt          = "lacks it"
	rendersOtherwise = "has one that renders otherwise or not at all, as after --post-renderer, --reuse-values or --skip-schema-validation"
)

// try says why a repository's chart is not the release's. A record tells neither which numbers came from --set, nor
// for certain which Helm has rendered it, so until a source is found it tries each way.
func (s *survey) try(
	ctx context.Context, found *installed.Release, repository api.Repository, history record.History, store *record.Store,
	guesses [][]string,
) (why string, _ error) {
	helms, sets := []api.HelmVersion{found.HelmVersion}, [][]string{found.Sets}
	if len(found.Sources) == 0 {
		helms, sets = append(helms, api.Helm3+api.Helm4-found.HelmVersion), guesses
	}
	for _, helm := range helms {
		for _, set := range sets {
			same, message, err := s.renders(ctx, specOf(found, repository, helm, set), repository, history, store)
			if same {
				if len(found.Sources) == 0 {
					found.HelmVersion, found.Sets = helm, fewest(set, func(fewer []string) bool {
						same, _, _ := s.renders(ctx, specOf(found, repository, helm, fewer), repository, history, store)
						return same
					})
				}
				return "", nil
			} else if err == nil {
				why = cmp.Or(why, rendersOtherwise)
				continue
			}
			switch treatment := fault.Classify(err); {
			case treatment.Cause == fault.CauseChartMissing:
				return lacksIt, nil
			case treatment.Reason == api.ReasonChart:
				return "could not be read: " + message, nil
			case treatment.OfTheRoad():
				return "", fault.Mark(errors.New(message), treatment)
			default:
				why = cmp.Or(why, "has one that does not render: "+protocol.OneLine(message, 300))
			}
		}
	}
	return why, nil
}

// specOf returns a release as a stack would have it, with those arguments of --set.
func specOf(found *installed.Release, repository api.Repository, helm api.HelmVersion, set []string) api.Release {
	spec := api.Release{Name: found.Name, Namespace: found.Namespace, StorageNamespace: found.StorageNamespace}
	spec.Chart, spec.HelmVersion = api.Chart{Ref: found.Chart, Repo: repository.URL, Version: found.Version}, helm
	spec.Values = []api.Values{{Name: "its values", Data: valuesFile(found.Values), Sensitive: true}}
	for _, argument := range set {
		spec.Values = append(spec.Values, api.Values{Format: api.FormatSet, Data: []byte(argument)})
	}
	return spec
}

// renders asks what a deploy would, and returns the error's message masked.
func (s *survey) renders(
	ctx context.Context, spec api.Release, repository api.Repository, history record.History, store *record.Store,
) (same bool, message string, err error) {
	call := protocol.Call{Release: spec, Run: protocol.Run{StartedAt: s.started}, RunAge: api.Duration(time.Since(s.started))}
	release, err := s.engine.Find(ctx, call)
	if err != nil {
		return false, err.Error(), err
	}
	memory := release.NewMemory(record.Owner{}, 0)
	memory.Store, release.Stack.Repositories = store, []api.Repository{repository}
	drafter := release.Drafter(memory, precedence.Turn{}, ready.Silent)
	in, err := drafter.Input(ctx, protocol.Chart{})
	if err == nil {
		same, err = drafter.Reproduces(ctx, in, history)
	}
	if err != nil {
		message = drafter.Mask(redact.Of(err))
	}
	return same, message, err
}

// HasStack reports whether a release of the cluster belongs to a stack. It looks in all namespaces, if it may.
func (o Options) HasStack(ctx context.Context, name string) (bool, error) {
	histories, err := record.All(ctx, o.Cluster, o.Driver, "")
	if apierrors.IsForbidden(err) {
		histories, err = record.All(ctx, o.Cluster, o.Driver, o.Namespace)
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(histories)), func(history record.History) bool {
		return history.Claim().Stack == name && len(history.SinceUninstall()) > 0
	}), err
}
