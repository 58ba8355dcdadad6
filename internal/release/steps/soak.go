package steps

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
	"github.com/helmflow/helmflow/internal/kube"
	"github.com/helmflow/helmflow/internal/release/check"
	"github.com/helmflow/helmflow/internal/release/decide"
	"github.com/helmflow/helmflow/internal/release/ready"
	"github.com/helmflow/helmflow/internal/release/record"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// trial returns the soak that must follow a deploy's decision, if one must.
func (l *locking) trial(decision protocol.Decision) *protocol.Trial {
	subject := protocol.Subject{Release: l.Spec.ID(), Revision: decision.Revision, Verb: decision.Verb}
	switch newest := l.history.Newest(); {
	case l.Spec.Soak == nil:
		return nil
	case decision.Work == protocol.WorkCreate:
	case newest.MarkOrEmpty().Proof.Own:
		return nil
	default:
		subject = decide.SubjectOf(l.Spec.ID(), newest)
	}
	return new(decide.TrialOf(l.Spec.Soak, subject))
}

// Unverified returns the stack's soak, with the release as its subject unless that has passed it.
// made is the revision that the run has deployed, if it has.
func Unverified(ctx context.Context, a *Attempt, made int) (protocol.Trial, error) {
	newest, err := a.soaked(ctx, made)
	if proof := newest.MarkOrEmpty().Proof; err != nil || a.drafter.WaveSoak == nil || proof.Wave && proof.Together == "" {
		return protocol.Trial{}, err
	}
	return decide.TrialOf(a.drafter.WaveSoak, decide.SubjectOf(a.drafter.Spec.ID(), newest)), nil
}

// soaked returns the revision, unless somebody has changed the release since. Revision 0 stands for the newest.
func (a *Attempt) soaked(ctx context.Context, revision int) (record.Head, error) {
	history, err := a.Store.History(ctx)
	switch newest := history.Newest(); {
	case err != nil, revision == 0, newest.Revision == revision && newest.Deployed():
		return newest, err
	case newest.Revision > revision:
		return newest, fault.Supersededf("revision %d of %s has been followed by revision %d before its soak has passed", revision, a.drafter.Spec.ID(), newest.Revision)
	}
	return record.Head{}, fault.Supersededf("revision %d of %s is no longer deployed", revision, a.drafter.Spec.ID())
}

// Health looks at a soaking revision's objects. before is as in protocol.SampleInput, and the map that it returns has only this release's pods.
func Health(ctx context.Context, a *Attempt, revision int, before map[string]int32) (protocol.Sample, map[string]int32, error) {
	v := a.drafter.View
	head, err := a.soaked(ctx, revision)
	var body *record.Body
	var objects []kube.Object
	if err == nil {
		body, err = v.Body(ctx, head)
	}
	if err == nil {
		objects, err = v.Targets(ctx, body)
	}
	if err != nil {
		return protocol.Sample{}, nil, err
	}
	sample, restarts, err := ready.Watch{Cluster: v.Cluster, Rules: v.Spec.Health, Patience: time.Duration(v.Spec.Timeout), Restarts: before}.Look(ctx, objects)
	if sample.Text != "" {
		sample.Text = v.Spec.ID() + ": " + v.Mask(sample.Text)
	}
	return sample, restarts, err
}

func (a *Attempt) checks(wave bool) []api.Check {
	soak := a.drafter.Spec.Soak
	if wave {
		soak = a.drafter.WaveSoak
	}
	return cmp.Or(soak, &api.Soak{}).Checks
}

// Host returns the release in whose namespace the stack's own checks run.
func (a *Attempt) Host() string { return check.Host(a.stack) }

// Sample takes one sample of each of the checks that are asked for. The attempt is that of the release in whose namespace they run.
func Sample(ctx context.Context, a *Attempt, in protocol.SampleInput) ([]protocol.Sample, error) {
	checks := slices.DeleteFunc(slices.Clone(a.checks(in.Wave)), func(c api.Check) bool { return !slices.Contains(in.Checks, c.Name) })
	samples, sampler := make([]protocol.Sample, len(checks)), check.Sampler{Source: a.drafter.Source}
	return samples, kube.Each(len(checks), func(i int) (err error) {
		if checks[i].Job == "" {
			samples[i] = sampler.Take(ctx, checks[i]).Sample
		} else {
			samples[i], err = sampler.RunJob(ctx, checks[i], fmt.Sprint(in.Wave, in.Subjects))
		}
		return err
	})
}

// RemoveJobs follows a verdict, so that another soak runs them anew. What it cannot delete expires.
func RemoveJobs(ctx context.Context, a *Attempt, in protocol.VerdictInput) {
	for _, c := range a.checks(in.Wave) {
		if c.Job != "" {
			check.Sampler{Source: a.drafter.Source}.RemoveJob(ctx, c, fmt.Sprint(in.Wave, in.Subjects))
		}
	}
}

// Tried returns the change that a subject stands for.
func Tried(ctx context.Context, a *Attempt, subject protocol.Subject) (decide.Change, error) {
	head, err := a.soaked(ctx, subject.Revision)
	if err != nil || subject.Verb == "" {
		return decide.Change{}, err
	}
	return decide.Change{Release: subject.Release, Digest: head.MarkOrEmpty().Digest}, nil
}

// RecordVerdict needs no lock: its one write is conditional, and changes only what soaks have found. together is as in protocol.Proof.
func RecordVerdict(ctx context.Context, a *Attempt, subject protocol.Subject, in protocol.VerdictInput, together string) error {
	head, err := a.soaked(ctx, subject.Revision)
	if err != nil {
		return err
	}
	proof := head.MarkOrEmpty().Proof
	switch {
	case in.Pardon:
		proof.Rejection, proof.Together = "", ""
	case in.Rejection == "":
		proof = protocol.Proof{Due: proof.Due, Own: proof.Own || !in.Wave, Wave: proof.Wave || in.Wave}
	case subject.Verb != "":
		proof.Rejection, proof.Together = in.Rejection, together
	}
	return a.setProof(ctx, head, proof)
}

// maxRejection bounds what a rejection adds to a record's annotation.
const maxRejection = 500

func (a *Attempt) setProof(ctx context.Context, head record.Head, proof protocol.Proof) (err error) {
	proof.Rejection = protocol.Excerpt(proof.Rejection, maxRejection)
	if mark := head.MarkOrEmpty(); mark.Proof != proof {
		mark.Proof = proof
		_, err = a.Store.SetMark(ctx, head, mark)
	}
	return err
}
