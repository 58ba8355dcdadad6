package bundle

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"filippo.io/age"

	"github.com/helmflow/helmflow/internal/fault"
)

// Identity is a private key that opens what was sealed to its Recipient.
// Printing it shows only the recipient.
type Identity struct {
	key *age.X25519Identity
}

// NewIdentity returns a random identity.
func NewIdentity() (*Identity, error) {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, fmt.Errorf("generate a key: %w", err)
	}
	return &Identity{key}, nil
}

// ParseIdentity reads what Secret wrote.
func ParseIdentity(secret string) (*Identity, error) {
	key, err := age.ParseX25519Identity(secret)
	if err != nil {
		return nil, fault.Permanentf("not an age identity")
	}
	return &Identity{key}, nil
}

// Secret is the private key, in age's text form.
func (i *Identity) Secret() string { return i.key.String() }

// Recipient is the public key, in age's text form.
func (i *Identity) Recipient() string { return i.key.Recipient().String() }

func (i *Identity) String() string { return i.Recipient() }

// IsRecipient reports whether a text is a public key.
func IsRecipient(text string) bool {
	_, err := age.ParseX25519Recipient(text)
	return err == nil
}

// Seal encrypts data so that only the recipient's identity can read it.
func Seal(recipient string, data []byte) ([]byte, error) {
	key, err := age.ParseX25519Recipient(recipient)
	if err != nil {
		return nil, fault.Permanentf("the key to seal to is not an age recipient")
	}
	var sealed bytes.Buffer
	w, err := age.Encrypt(&sealed, key)
	if err == nil {
		_, err = w.Write(data)
	}
	if err == nil {
		err = w.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("seal: %w", err)
	}
	return sealed.Bytes(), nil
}

// Open decrypts what Seal made. Its error is permanent.
func (i *Identity) Open(sealed []byte) (data []byte, err error) {
	r, err := age.Decrypt(bytes.NewReader(sealed), i.key)
	if err == nil {
		data, err = io.ReadAll(r)
	}
	if err != nil {
		// age's message would quote input that was never sealed.
		return nil, fault.Permanentf("the sealed data is damaged, or was sealed to another key than %s", i.Recipient())
	}
	return data, nil
}

// SealJSON compresses and seals a reply of up to 256 MiB of JSON.
func SealJSON[T any](recipient string, value T) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode the reply: %w", err)
	}
	if len(data) > maxUnpacked {
		return nil, fault.Permanentf("the reply exceeds %d MiB", maxUnpacked>>20)
	}
	return Seal(recipient, compress(nil, data))
}

// OpenJSON reads what SealJSON made.
func OpenJSON[T any](identity *Identity, sealed []byte) (T, error) {
	var value, none T
	packed, err := identity.Open(sealed)
	if err != nil {
		return none, err
	}
	if data, ok := decompress(packed, maxUnpacked); !ok || json.Unmarshal(data, &value) != nil {
		return none, fault.Permanentf("the sealed reply does not fit the type %T", none)
	}
	return value, nil
}
