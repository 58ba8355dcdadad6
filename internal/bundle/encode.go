package bundle

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/fault"
)

// An encoded bundle is the magic text, one byte of version, and a gzip stream
// of sections, each after its length as a uvarint. The first section is the
// stack as JSON. The others are its distinct blobs, and in the JSON each blob's
// place holds the uvarint number of its section.
const (
	magic   = "helmflow bundle\n"
	version = 1

	maxUnpacked = 256 << 20
	maxSpec     = 32 << 20
	// maxItems bounds the objects and list items of the JSON, and the sections.
	// Bytes alone do not: "{}," decodes to a struct of hundreds of bytes.
	maxItems    = 2_000_000
	maxReleases = 50_000
)

// Encode packs a stack, which it does not change. Equal stacks give equal bytes.
func Encode(stack api.Stack) ([]byte, error) {
	sections, err := split(stack)
	if err != nil {
		return nil, err
	}
	var body []byte
	for _, section := range sections {
		if len(body)+len(section)+binary.MaxVarintLen32 > maxUnpacked {
			return nil, tooLarge("charts and values", maxUnpacked)
		}
		body = append(binary.AppendUvarint(body, uint64(len(section))), section...)
	}
	encoded := compress(append([]byte(magic), version), body)
	if len(encoded) > MaxSize {
		return nil, tooLarge("packed charts and values", MaxSize)
	}
	return encoded, nil
}

func split(stack api.Stack) ([][]byte, error) {
	sections := [][]byte{nil}
	numbers := map[string]int{}
	// Thousands of releases often share one archive; hash it once, not for each.
	type memory struct {
		start *byte
		size  int
	}
	seen := map[memory]int{}
	stack.Releases = slices.Clone(stack.Releases)
	for i := range stack.Releases {
		release := &stack.Releases[i]
		release.Values = slices.Clone(release.Values)
		for _, blob := range blobs(release) {
			place := memory{&(*blob)[0], len(*blob)}
			if seen[place] == 0 {
				if numbers[string(*blob)] == 0 {
					numbers[string(*blob)] = len(sections)
					sections = append(sections, *blob)
				}
				seen[place] = numbers[string(*blob)]
			}
			*blob = binary.AppendUvarint(nil, uint64(seen[place]))
		}
	}
	var err error
	if sections[0], err = json.Marshal(stack); err != nil {
		return nil, fmt.Errorf("encode the stack: %w", err)
	}
	return sections, checkSpec(sections[0])
}

// blobs lists the fields of a release that are stored once for all releases.
func blobs(release *api.Release) []*[]byte {
	fields := []*[]byte{&release.Chart.Archive, &release.Chart.Keyring}
	for i := range release.Values {
		fields = append(fields, &release.Values[i].Data)
	}
	return slices.DeleteFunc(fields, func(field *[]byte) bool { return len(*field) == 0 })
}

// checkSpec bounds what decoding the JSON would allocate.
func checkSpec(spec []byte) error {
	if len(spec) > maxSpec {
		return tooLarge("release definitions", maxSpec)
	}
	var outline struct {
		Releases []struct{} `json:"releases"`
	}
	if json.Unmarshal(spec, &outline) != nil {
		return errDamaged
	}
	if len(outline.Releases) > maxReleases || bytes.Count(spec, []byte(",")) > maxItems {
		return fault.Permanentf("the stack has more than %d releases or %d settings: split it", maxReleases, maxItems)
	}
	return nil
}

// errDamaged gives no detail, since a parser's message may quote a secret.
var errDamaged = fault.Permanentf("the bundle is damaged: start the run again")

func tooLarge(what string, limit int) error {
	return fault.Permanentf("the stack's %s exceed %d MiB: split the stack, or serve large charts from a repository", what, limit>>20)
}

// Decode unpacks what Encode made. All its errors are permanent.
func Decode(data []byte) (*Bundle, error) {
	rest, ok := bytes.CutPrefix(data, []byte(magic))
	switch {
	case len(data) > MaxSize:
		return nil, tooLarge("packed charts and values", MaxSize)
	case !ok || len(rest) == 0 || rest[0] == 0:
		return nil, errDamaged
	case rest[0] > version:
		return nil, fault.Permanentf("a newer helmflow made the bundle (format %d, and this one reads %d): upgrade the workers", rest[0], version)
	}
	body, ok := decompress(rest[1:], maxUnpacked)
	if !ok {
		return nil, errDamaged
	}
	sections, ok := cutSections(body)
	if !ok {
		return nil, errDamaged
	}
	b := &Bundle{size: len(body) + 4*len(sections[0])}
	if err := join(sections, &b.Stack); err != nil {
		return nil, err
	}
	return b, nil
}

func cutSections(body []byte) (sections [][]byte, ok bool) {
	for len(body) > 0 {
		size, n := binary.Uvarint(body)
		if n <= 0 || size > uint64(len(body)-n) || len(sections) > maxItems {
			return nil, false
		}
		body = body[n:]
		sections, body = append(sections, body[:size:size]), body[size:]
	}
	return sections, len(sections) > 0
}

func join(sections [][]byte, stack *api.Stack) error {
	if err := checkSpec(sections[0]); err != nil {
		return err
	}
	// A setting that this worker would silently ignore could change what is deployed.
	decoder := json.NewDecoder(bytes.NewReader(sections[0]))
	decoder.DisallowUnknownFields()
	if decoder.Decode(stack) != nil {
		return fault.Permanentf("the bundle holds settings that this helmflow does not know: upgrade the workers")
	}
	for i := range stack.Releases {
		for _, blob := range blobs(&stack.Releases[i]) {
			number, _ := binary.Uvarint(*blob)
			if number == 0 || number >= uint64(len(sections)) {
				return errDamaged
			}
			*blob = sections[number]
		}
	}
	return nil
}

// compressors are reused because each holds a megabyte of tables.
var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
	return w
}}

func compress(prefix, data []byte) []byte {
	out := bytes.NewBuffer(prefix)
	w := compressors.Get().(*gzip.Writer)
	defer compressors.Put(w)
	w.Reset(out)
	// Writing to memory cannot fail.
	_, _ = w.Write(data)
	_ = w.Close()
	w.Reset(nil)
	return out.Bytes()
}

// decompress allocates once, by the size in gzip's trailer, and holds the stream to it.
func decompress(data []byte, limit uint32) ([]byte, bool) {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil, false
	}
	size := binary.LittleEndian.Uint32(data[len(data)-4:])
	if size > limit {
		return nil, false
	}
	out := make([]byte, size)
	if _, err := io.ReadFull(r, out); err != nil {
		return nil, false
	}
	extra, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	return out, extra == 0 && err == nil
}
