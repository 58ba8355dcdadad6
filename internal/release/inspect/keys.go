package inspect

import (
	"context"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// Keys returns those of the objects that the release is to have. It fails for one that is not the stack's to change.
func (s *Inspection) Keys(ctx context.Context) (map[kube.Key]bool, error) {
	ctx = kube.ReadOnly(ctx)
	history, err := s.Records.History(ctx)
	if err != nil {
		return nil, err
	}
	keys := map[kube.Key]bool{}
	if s.Spec.State == api.StateAbsent {
		_, err := s.Ownership(history, protocol.GoalUninstall)
		return keys, err
	}
	if _, err := s.Ownership(history, protocol.GoalDeploy); err != nil {
		return nil, err
	}
	in, err := s.Input(ctx, protocol.Chart{})
	if err != nil {
		return nil, err
	}
	served, err := s.Capabilities(ctx, in)
	if err != nil {
		return nil, err
	}
	body, err := s.Render(ctx, in, served, history, history.Newest().Revision+1, history.NextVerb() == protocol.VerbInstall)
	if err != nil {
		return nil, err
	}
	objects, err := s.Stored(ctx, body)
	for _, o := range objects {
		keys[o.Key()] = true
	}
	return keys, err
}
