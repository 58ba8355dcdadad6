package render

import (
	"context"
	"errors"

	"github.com/helmflow/helmflow/internal/fault"
)

// session is the worker's side of one job.
type session struct {
	job       job
	pieces    [][]byte
	lookedUp  map[string][]string
	warnings  []string
	discovery map[string]answer
	// rejected says that Helm's code has ended the job with an error, rather than a limit or the cluster.
	rejected bool
}

// run leaves the child either idle or dead.
func (s *session) run(ctx context.Context, child *process, l limits) ([]byte, error) {
	keepAlive := context.AfterFunc(ctx, child.kill)
	var release []byte
	err := fault.Catch(func() (err error) { release, err = s.converse(ctx, child, l); return err })
	if !keepAlive() || err != nil && fault.Classify(err).Class == fault.ClassUnforeseen {
		child.stop()
	}
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return release, err
}

func (s *session) converse(ctx context.Context, child *process, l limits) ([]byte, error) {
	j := s.job
	j.Request.Lookup, j.CanLookup, j.Limits = nil, j.Request.Lookup != nil, l
	if j.Task == taskIndex {
		j.Limits.Memory = indexMemory
	}
	for _, piece := range s.pieces {
		child.send(toChild{Piece: piece})
	}
	child.send(toChild{Job: &j})

	// Helm flattens an error to text, so ours is kept here with its type.
	var refusal error
	for message := range child.messages {
		switch s.warnings = message.Warnings; {
		case message.Kind == kindLookup || message.Kind == kindPostRender:
			var reply answer
			if refusal == nil {
				reply, refusal = s.answer(ctx, message)
			}
			reply.Refused = refusal != nil
			child.send(toChild{Answer: reply})
		case refusal != nil:
			return nil, refusal
		case message.Kind == kindFailed:
			s.rejected = message.Treatment.Class == fault.ClassPermanent
			return nil, fault.Mark(errors.New(string(message.Body)), message.Treatment)
		default:
			return message.Body, nil
		}
	}
	return nil, child.death(j.Task, j.Limits)
}

func (s *session) answer(ctx context.Context, question fromChild) (answer, error) {
	if question.Kind == kindLookup {
		return s.lookup(ctx, string(question.Body))
	}
	manifest, err := runPostRenderer(ctx, s.job.Request.Helm.PostRenderer, question.Body)
	return answer{Body: manifest}, err
}
