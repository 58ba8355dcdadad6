package control

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/run/model"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// answerTime is how long an order waits for a worker to answer it.
const answerTime = 8 * time.Second

// ErrEnded is wrapped by the error of a signal to a run that has ended.
var ErrEnded = errors.New("it has already ended")

// Signal sends one of the signals of package api.
func (r *Run) Signal(ctx context.Context, name string, signal api.Signal) error {
	order, err := r.asOrder(ctx, name, signal)
	if err != nil {
		return err
	}
	return r.signalled(r.client.Temporal.SignalWorkflow(ctx, r.ID, "", name, order))
}

// asOrder gives a signal an ID, by which it counts once, and as a program's. Under a policy it also gets its receipt.
func (r *Run) asOrder(ctx context.Context, name string, signal api.Signal) (none converter.RawValue, _ error) {
	receipt, err := r.receipt(ctx, name, signal)
	if err != nil {
		return none, err
	}
	payload, err := converter.GetDefaultDataConverter().ToPayload(signal)
	if err != nil {
		return none, err
	}
	payload.Metadata[protocol.OrderID] = []byte(rand.Text())
	if receipt != nil {
		payload.Metadata[protocol.OrderReceipt] = receipt
	}
	return converter.NewRawValue(payload), nil
}

func (r *Run) signalled(err error) error {
	switch {
	case notFound(err):
		return Inputf("run %s: %w", r.ID, ErrEnded)
	case err != nil:
		return Unreachablef("signal the run: %w", err)
	}
	return nil
}

// Answer is what a run has said to an order.
type Answer struct {
	// Given is false if no worker has answered. The order then waits in the run's history, as a signal.
	Given bool
	Text  string
	// AwaitsMore says that an approval is not the last which its wave needs.
	AwaitsMore bool
}

// Order is Signal with an answer. A refusal is an ErrInput.
func (r *Run) Order(ctx context.Context, name string, signal api.Signal) (answer Answer, err error) {
	order, err := r.asOrder(ctx, name, signal)
	if err != nil {
		return answer, err
	}
	soon, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	update, err := r.client.Temporal.UpdateWorkflow(soon, client.UpdateWorkflowOptions{
		WorkflowID: r.ID, UpdateName: name, Args: []any{order}, WaitForStage: client.WorkflowUpdateStageAccepted,
	})
	if err == nil {
		err = update.Get(soon, &answer.Text)
	}
	if refusal, ok := errors.AsType[*temporal.ApplicationError](err); ok && refusal.Type() == protocol.ErrorRefused {
		return answer, Inputf("the run %s refuses: %s", r.ID, refusal.Message())
	}
	if err != nil {
		// Temporal may have Updates turned off, or no worker is up.
		return answer, r.signalled(r.client.Temporal.SignalWorkflow(ctx, r.ID, "", name, order))
	}
	answer.Given, answer.AwaitsMore = true, name == api.SignalApprove && strings.Contains(answer.Text, model.AwaitsMore)
	return answer, nil
}
