package inspect

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/apply"
	"github.com/helmflow/helmflow/internal/release/engine"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Contents returns the objects that the release is to have, which are those of its newest revision unless it changes.
// It fails for one that is not the stack's to change.
func (s *Inspection) Contents(ctx context.Context, changes bool) (*engine.Contents, error) {
	ctx = kube.ReadOnly(ctx)
	history, err := s.Records.History(ctx)
	if err != nil {
		return nil, err
	}
	if s.Spec.State == api.StateAbsent {
		_, err := s.Ownership(history, protocol.GoalUninstall)
		return &engine.Contents{}, err
	}
	if _, err := s.Ownership(history, protocol.GoalDeploy); err != nil {
		return nil, err
	}
	body, crds, err := s.coming(ctx, history, changes)
	if err != nil {
		return nil, err
	}
	judge, err := s.Deletions(ctx, body, nil)
	if err != nil {
		return nil, err
	}
	contents := &engine.Contents{Manifest: map[kube.Key]bool{}, Besides: map[string]bool{}}
	for _, o := range judge.Stays {
		if contents.Manifest[o.Key()] = true; o.Object["spec"] != nil && o.GetNamespace() != "" {
			contents.Users = append(contents.Users, o)
		}
	}
	for key := range judge.Shipped {
		contents.Besides[key] = true
	}
	for _, crd := range crds {
		contents.Besides[kube.Object{Unstructured: crd}.Key().String()] = true
	}
	return contents, nil
}

// coming returns the revision that the release is to have, and its crds/.
func (s *Inspection) coming(ctx context.Context, history record.History, changes bool) (*record.Body, []*unstructured.Unstructured, error) {
	if !changes {
		body, err := s.Body(ctx, history.Newest())
		if err != nil {
			return nil, nil, err
		}
		files, _ := body.CRDs()
		crds, _ := kube.Parse(files) // What does not parse was never installed.
		return body, crds, nil
	}
	in, err := s.Input(ctx, protocol.Chart{})
	if err != nil {
		return nil, nil, err
	}
	served, err := s.Capabilities(ctx, in)
	if err != nil {
		return nil, nil, err
	}
	crds, err := s.CRDs(ctx, in, history)
	if err != nil {
		return nil, nil, err
	}
	for _, crd := range crds {
		served = served.With(apply.DefinedKinds(crd))
	}
	body, err := s.Render(ctx, in, served, history, history.Newest().Revision+1, history.NextVerb() == protocol.VerbInstall)
	return body, crds, err
}

// LastForm returns an object as the newest revision has it that has it at all, or nil.
func (s *Inspection) LastForm(ctx context.Context, key kube.Key) (*unstructured.Unstructured, error) {
	history, err := s.Records.History(ctx)
	for i := len(history) - 1; err == nil && i >= 0; i-- {
		var body *record.Body
		var objects []kube.Object
		if body, err = s.Body(ctx, history[i]); err == nil {
			objects, err = s.Stored(ctx, body)
		}
		if at := slices.IndexFunc(objects, func(o kube.Object) bool { return o.Key() == key }); at >= 0 {
			return objects[at].Unstructured, nil
		}
	}
	if errors.Is(err, record.ErrCorrupt) {
		return nil, nil
	}
	return nil, err
}
