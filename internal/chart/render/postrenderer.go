package render

import (
	"bytes"
	"context"
	"os/exec"
	"strings"
	"time"

	"github.com/helmflow/helmflow/internal/fault"
)

const postRendererTimeout = 5 * time.Minute

// runPostRenderer pipes the manifest through the user's program.
func runPostRenderer(ctx context.Context, command []string, manifest []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, postRendererTimeout)
	defer cancel()
	stdout, stderr := capped{limit: maxMessageBytes, onOverflow: cancel}, capped{limit: 16 << 10}
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(manifest), &stdout, &stderr
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	switch {
	case stdout.overflowed:
		return nil, fault.Permanentf("post-renderer %s wrote more than the limit of %d MiB", command[0], maxMessageBytes>>20)
	case err != nil && ctx.Err() != nil:
		return nil, fault.Permanentf("post-renderer %s passed its limit of %s", command[0], postRendererTimeout)
	case cmd.ProcessState != nil && !cmd.ProcessState.Exited():
		// Ctrl-C reaches it too, and that is no fault of the release.
		return nil, fault.Doubtfulf(fault.CauseRenderer, fault.RestartGrace, "post-renderer %s: %w", command[0], err)
	case err != nil:
		return nil, fault.Permanentf("post-renderer %s: %w: %s", command[0], err, strings.TrimSpace(stderr.data.String()))
	case len(bytes.TrimSpace(stdout.data.Bytes())) == 0 && len(manifest) > 0:
		// Taken at its word, it would delete every object of the release.
		return nil, fault.Permanentf("post-renderer %s wrote nothing to its standard output", command[0])
	}
	return stdout.data.Bytes(), nil
}

// capped keeps the first bytes written to it and discards the rest.
type capped struct {
	data       bytes.Buffer
	limit      int
	overflowed bool
	onOverflow func()
}

func (c *capped) Write(p []byte) (int, error) {
	room := c.limit - c.data.Len()
	c.data.Write(p[:min(len(p), room)])
	if len(p) > room {
		c.overflowed = true
		if c.onOverflow != nil {
			c.onOverflow()
		}
	}
	return len(p), nil
}
