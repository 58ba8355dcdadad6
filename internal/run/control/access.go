package control

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/helmflow/helmflow/internal/access/proof"
	"github.com/helmflow/helmflow/internal/bundle"
	"github.com/helmflow/helmflow/internal/run/protocol"
)

// ErrAccess means that a cluster's policy has refused the request, and nothing was touched.
var ErrAccess = errors.New("no access")

// Access is how a client stands to the clusters that have a policy. Local mode has no use for it.
type Access struct {
	// Signer is called once such a cluster is met.
	Signer func() (proof.Signer, error)
	// WorkerKey returns the only key that a cluster's values and tokens may be sealed to, or nothing. It may be nil.
	WorkerKey func(cluster string) string
}

func (a *Access) pinned(cluster string) string {
	if a.WorkerKey == nil {
		return ""
	}
	return a.WorkerKey(cluster)
}

// guarded reports whether a stack's cluster has a policy.
func (c *Client) guarded(ctx context.Context, stack *Stack) (bool, error) {
	if c.shared == nil || stack.outage != nil {
		return false, stack.outage
	}
	workers, err := c.shared.workersOf(ctx, stack.Target)
	return workers.Guarded, err
}

// admit signs a request, and hands it to a cluster that has a policy, with the encoded bundle that it may have.
func (c *Client) admit(ctx context.Context, cluster protocol.Cluster, request protocol.Request, encoded []byte) (none protocol.Admission, _ error) {
	recipient, err := c.Recipient(ctx, cluster)
	if err != nil {
		return none, err
	}
	answers, err := bundle.NewIdentity()
	if err != nil {
		return none, err
	}
	request.Cluster, request.Expires, request.Recipient = cluster.Name, time.Now().Add(protocol.RequestLife), answers.Recipient()
	for chunk := range slices.Chunk(encoded, bundle.ChunkSize) {
		digest := sha256.Sum256(chunk)
		request.Chunks = append(request.Chunks, digest[:])
	}
	signed, err := c.sign(ctx, request)
	if err != nil {
		return none, err
	}
	sealed, err := bundle.SealJSON(recipient, signed)
	if err != nil {
		return none, err
	}
	result, err := c.shared.upload(ctx, cluster, protocol.UploadInput{Request: sealed}, encoded)
	if err != nil {
		return none, err
	}
	admission, err := bundle.OpenJSON[protocol.Admission](answers, result.Admission)
	if err != nil {
		return none, kindOf{fmt.Errorf("cluster %s: the answer is not from a worker that has its key", cluster.Name), ErrAccess}
	}
	return admission, nil
}

func (c *Client) sign(ctx context.Context, request protocol.Request) (none proof.Signed, _ error) {
	signer, err := c.Access.Signer()
	switch {
	case errors.Is(err, proof.ErrNoIdentity):
		return none, kindOf{fmt.Errorf("cluster %s: no access: it has a policy, and takes only signed requests: %w", request.Cluster, err), ErrAccess}
	case err != nil:
		return none, Inputf("%w", err)
	case signer.Key == nil && c.Access.pinned(request.Cluster) == "":
		const unpinned = "a token goes only to a key that is pinned: give the cluster %s its workerKey in the stack file, or pass --worker-key"
		return none, Inputf(unpinned, request.Cluster)
	}
	statement, err := json.Marshal(request)
	if err != nil {
		return none, err
	}
	signed, err := signer.Sign(ctx, request.Cluster, statement)
	if err != nil {
		return none, fmt.Errorf("sign the request: %w", err)
	}
	return signed, nil
}
