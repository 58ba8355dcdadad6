// Package packing fits a workflow's input into one payload, however large a run is.
package packing

import (
	"encoding/json"
	"fmt"

	"github.com/klauspost/compress/zstd"

	"github.com/helmflow/helmflow/internal/run/protocol"
)

const (
	// MaxUnpacked bounds the JSON of a rollout's stacks, which workers and followers hold in memory.
	MaxUnpacked = 64 << 20
	// maxPlain is the largest input that stays readable in the Web UI.
	maxPlain = 256 << 10
)

// Envelope is what every input has. Clusters mostly repeat each other, so each adds little to Packed.
type Envelope struct {
	Version int    `json:"version"`
	Packed  []byte `json:"packed,omitempty"`
}

// Pack returns the JSON of an input, or that of an Envelope with it if it is large.
func Pack[T any](input T) (json.RawMessage, error) {
	data, err := json.Marshal(input)
	if err != nil || len(data) <= maxPlain {
		return data, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		return nil, err
	}
	return json.Marshal(Envelope{protocol.Version, encoder.EncodeAll(data, nil)})
}

// Unpack undoes Pack.
func Unpack[T any](data json.RawMessage) (input T, _ error) {
	var envelope Envelope
	err := json.Unmarshal(data, &envelope)
	if err == nil && envelope.Packed != nil {
		data, err = decompress(envelope.Packed)
	}
	if err == nil {
		err = json.Unmarshal(data, &input)
	}
	if err != nil {
		return input, fmt.Errorf("the workflow's input is damaged: %w", err)
	}
	return input, nil
}

func decompress(packed []byte) ([]byte, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(2*MaxUnpacked))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	return decoder.DecodeAll(packed, nil)
}
