// Package packing fits the input of a rollout that is too large for one payload into one.
package packing

import (
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/zstd"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

// MaxUnpacked bounds the JSON of a rollout's stacks, which workers and followers hold in memory.
const MaxUnpacked = 64 << 20

// Pack returns the input as a payload can hold it. The first release's workers refuse it by its version.
func Pack(in protocol.RolloutInput) (protocol.RolloutInput, error) {
	data, err := json.Marshal(in)
	if err != nil {
		return in, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		return in, err
	}
	return protocol.RolloutInput{Version: protocol.PackedVersion, Run: in.Run, Operation: in.Operation, Packed: encoder.EncodeAll(data, nil)}, nil
}

// Unpack undoes Pack, and leaves any other input as it is.
func Unpack(in protocol.RolloutInput) (protocol.RolloutInput, error) {
	if in.Version != protocol.PackedVersion || len(in.Packed) == 0 {
		return in, nil
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*MaxUnpacked))
	if err != nil {
		return in, err
	}
	defer decoder.Close()
	var whole protocol.RolloutInput
	data, err := decoder.DecodeAll(in.Packed, nil)
	if err == nil {
		err = json.Unmarshal(data, &whole)
	}
	if err != nil {
		return in, fmt.Errorf("the rollout's input is damaged: %w", err)
	}
	whole.Run = in.Run
	return whole, nil
}
