package pack

import (
	"bytes"
	"crypto"
	"errors"
	"os"
	"path/filepath"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"sigs.k8s.io/yaml"

	"github.com/helmflow/helmflow/internal/redact"
	"github.com/helmflow/helmflow/internal/values/yamlfile"
)

// MaxProvenanceBytes bounds a provenance file.
const MaxProvenanceBytes = 1 << 20

// Verify checks that a key of the keyring signed the provenance file, and that
// it vouches for digest under fileName. An empty fileName accepts any name.
func Verify(digest, fileName string, provenance, keyring []byte) error {
	keys, err := openpgp.ReadKeyRing(bytes.NewReader(keyring))
	if err != nil {
		keys, err = openpgp.ReadArmoredKeyRing(bytes.NewReader(keyring))
	}
	if err != nil || len(keys) == 0 {
		return errors.New(`the keyring holds no OpenPGP public key: make one with "gpg --export"`)
	}
	block, _ := clearsign.Decode(provenance)
	if block == nil {
		return redact.Errorf("the provenance file holds no signature")
	}
	if _, err := block.VerifySignature(keys, &packet.Config{DefaultHash: crypto.SHA512}); err != nil {
		return redact.Errorf("the provenance file is not signed by a key in the keyring: %w", err)
	}
	var signed struct {
		Files map[string]string `json:"files"`
	}
	_, sums, _ := bytes.Cut(block.Plaintext, []byte("\n...\n"))
	if err = new(yamlfile.Budget).Spend(sums); err == nil {
		err = yaml.Unmarshal(sums, &signed)
	}
	if err != nil {
		return redact.Errorf("read the provenance file: %w", err)
	}
	for name, sum := range signed.Files {
		if sum == digest && (fileName == "" || name == fileName) {
			return nil
		}
	}
	return redact.Errorf("the provenance file does not vouch for %q with digest %s", fileName, digest)
}

// DefaultKeyring reads the keyring that Helm verifies with unless told otherwise.
func DefaultKeyring() ([]byte, error) {
	dir := os.Getenv("GNUPGHOME")
	if dir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, redact.Errorf("find the keyring: %w", err)
		}
		dir = filepath.Join(home, ".gnupg")
	}
	file := filepath.Join(dir, "pubring.gpg")
	keyring, err := os.ReadFile(file)
	if err != nil {
		return nil, redact.Errorf("read the keyring: %w; make it with \"gpg --export >%s\"", err, file)
	}
	return keyring, nil
}
