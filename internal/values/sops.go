package values

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/helmflow/helmflow/api"
	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
	"github.com/helmflow/helmflow/internal/warn"
)

// ReadFile reads a values file as a layer named path. A SOPS file is decrypted
// by the user's sops and marked Sensitive.
func ReadFile(ctx context.Context, path string) (api.Values, error) {
	data, err := yamlfile.ReadFile(path, MaxLayerSize)
	if err != nil {
		return api.Values{}, layerError(path, err)
	}
	return Decode(ctx, path, data)
}

// Decode is ReadFile for content that has been read already.
func Decode(ctx context.Context, name string, data []byte) (api.Values, error) {
	text, err := yamlfile.Normalize(data)
	encrypted := err == nil && Encrypted(text)
	if encrypted {
		defer warn.IfSlow(ctx, "sops to decrypt "+name)()
		text, err = decrypt(ctx, text)
	}
	if ctx.Err() != nil {
		return api.Values{}, ctx.Err()
	}
	if err != nil {
		return api.Values{}, layerError(name, err)
	}
	return api.Values{Name: name, Data: text, Sensitive: encrypted}, nil
}

// Encrypted reports whether data is a SOPS file. A chart's own "sops" values do
// not count: only SOPS writes an encrypted checksum there.
func Encrypted(data []byte) bool {
	text, err := yamlfile.Normalize(data)
	if err != nil || !bytes.Contains(text, []byte("ENC[")) {
		return false
	}
	parsed, _ := parseYAML(api.Helm3, text)
	mac, _ := lookup(parsed, "sops.mac").(string)
	return strings.HasPrefix(mac, "ENC[")
}

// decrypt hands sops a copy of the ciphertext, which may have come from a pipe
// or in an encoding that sops cannot read. The plaintext never touches the disk.
func decrypt(ctx context.Context, text []byte) ([]byte, error) {
	file, err := os.CreateTemp("", "helmflow-sops-")
	if err != nil {
		return nil, redact.Errorf("decrypt: %w", err)
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, redact.Errorf("decrypt: %w", err)
	}
	format := "yaml"
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		format = "json"
	}
	var stderr bytes.Buffer
	// Before 3.9 sops looks for the file among the creation rules of a .sops.yaml, even to decrypt it.
	cmd := exec.CommandContext(ctx, "sops", "--config", os.DevNull, "--decrypt", "--input-type", format, "--output-type", format, file.Name())
	cmd.Stderr, cmd.WaitDelay = &stderr, time.Second
	plain, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, redact.Errorf("is encrypted with SOPS, but there is no sops on the PATH: install it")
	}
	if err != nil {
		return nil, redact.Errorf("sops could not decrypt it (%w): %s", err, sopsReason(stderr.String()))
	}
	return plain, nil
}

// sopsReason passes on only what sops says about keys. Its other messages can
// quote the file's content or its checksum.
func sopsReason(stderr string) string {
	switch {
	case strings.Contains(stderr, "Failed to get the data key"):
		reason := strings.Join(strings.Fields(strings.ReplaceAll(stderr, "|", "")), " ")
		return strings.ToValidUTF8(reason[:min(len(reason), 1000)], "")
	case strings.Contains(stderr, "MAC mismatch"):
		return "it was changed without sops; restore it, and edit it with sops"
	}
	return "run sops --decrypt on it to see why"
}
