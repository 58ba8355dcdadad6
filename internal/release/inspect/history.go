package inspect

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/diff"
	"github.com/helmflow/helmflow/internal/release/ledger"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// history tells of all that the ledger and its archive have, and of the records that they lack.
func (s *Inspection) history(ctx context.Context) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	}
	books, err := s.Ledger(ctx, history)
	if err != nil {
		return finding, err
	}
	entries, err := s.AllEntries(ctx, books)
	if err != nil {
		return finding, err
	}
	completed := slices.Clone(entries)
	err = kube.Each(len(entries), func(i int) error { return s.complete(ctx, &completed[i], history, entries) })
	finding.Past = ledger.History(completed)
	return finding, err
}

// AllEntries returns those of the release's archive, and then those of its ledger.
func (s *Inspection) AllEntries(ctx context.Context, books *ledger.Ledger) ([]ledger.Entry, error) {
	archive, err := s.lock.Archive(ctx)
	archive = slices.DeleteFunc(archive, func(e ledger.Entry) bool { return slices.ContainsFunc(books.Entries, e.Same) })
	return append(archive, books.Entries...), err
}

// complete adds to the entry of another tool's revision, or of a copy of one, what only its payload tells, if that is still there.
func (s *Inspection) complete(ctx context.Context, e *ledger.Entry, history record.History, entries []ledger.Entry) error {
	head, found := history.Find(e.Revision)
	if e.KnowsImages() || !found || string(head.Meta.UID) != e.UID || e.Aside() || e.Verb == protocol.VerbUninstall {
		return nil
	}
	body, err := s.Body(ctx, head)
	if errors.Is(err, record.ErrCorrupt) {
		return nil
	} else if err != nil {
		return err
	}
	e.Chart = body.Chart()
	if source := body.RolledBackTo(); source > 0 && e.Source == 0 {
		e.Verb, e.Source = protocol.VerbRollback, source
	}
	e.Images, err = s.images(ctx, head, entries)
	return err
}

// revisionDiff compares a revision's manifest and hooks with those of the one before.
func (s *Inspection) revisionDiff(ctx context.Context, revision int) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil {
		return finding, err
	} else if len(history) == 0 {
		return finding, s.NotInstalled()
	}
	var heads record.History
	manifests := [2]map[string]*unstructured.Unstructured{{}, {}}
	for number := max(revision-1, 1); number <= revision; number++ {
		head, found := history.Find(number)
		if !found {
			const lacks = "the diff of revision %d needs the record of revision %d; those that the release has go from %d to %d"
			return finding, fault.Failf(api.ReasonMissing, lacks, revision, number, history[0].Revision, history.Newest().Revision)
		}
		body, err := s.Body(ctx, head)
		if err != nil {
			return finding, err
		}
		objects, _ := body.Objects() // A manifest that does not parse was never applied.
		for _, hook := range body.Hooks {
			parsed, _ := kube.Parse(hook.Manifest) // Nor was such a hook.
			objects = slices.Concat(objects, parsed)
		}
		for _, o := range objects {
			manifests[number-revision+1][protocol.Joined("/", o.GetKind(), o.GetNamespace(), o.GetName())] = o
		}
		heads, finding.DeployedChart = append(heads, head), protocol.Joined("-", finding.Chart, finding.ChartVersion)
		finding.Chart, finding.ChartVersion = body.ChartMetadata().Name, body.ChartMetadata().Version
	}
	masker, err := s.diffMasker(ctx, nil, nil, heads...)
	if err != nil {
		return finding, err
	}
	all := maps.Clone(manifests[0])
	maps.Copy(all, manifests[1])
	for _, key := range slices.Sorted(maps.Keys(all)) {
		before, after := manifests[0][key], manifests[1][key]
		change := objectChange(kube.Object{Unstructured: all[key]}, protocol.ChangeUpdate)
		switch {
		case after == nil:
			change.Change = protocol.ChangeDelete
		case before == nil:
			change.Change, change.Diff = protocol.ChangeCreate, diff.Text(nil, after, masker)
		case diff.Same(before, after):
			continue
		default:
			change.Diff = diff.Text(before, after, masker)
		}
		finding.Objects = append(finding.Objects, change)
	}
	finding.Revision = revision
	return finding, nil
}

// home also has the newest changes, which tell whose commit a rollback takes back.
func (s *Inspection) home(ctx context.Context) (protocol.Finding, error) {
	finding, history, _, err := s.survey(ctx)
	if err != nil || len(history) == 0 {
		return finding, err
	}
	books, err := s.Ledger(ctx, history)
	if err != nil {
		return finding, err
	}
	claim := history.Claim()
	if claim.Stack == "" {
		claim = books.LastStack()
	}
	if claim.Stack == "" {
		return finding, nil
	}
	finding.Home = &protocol.Home{About: protocol.About{Stack: claim.Stack, Environment: claim.Environment}, Cluster: claim.Cluster}
	finding.Past = ledger.History(books.Entries)
	// Whoever may write this ledger must not get another namespace's token sent to an address of their choice.
	finding.Home.Receivers = slices.DeleteFunc(books.Receivers, func(receiver api.Receiver) bool {
		_, to := protocol.KindOf(receiver)
		return to == nil || to.URL != "" && to.Secret != "" && !strings.HasPrefix(to.Secret, s.Spec.RecordNamespace()+"/")
	})
	return finding, nil
}
