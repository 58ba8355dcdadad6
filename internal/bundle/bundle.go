// Package bundle carries what must stay out of Temporal's histories: a stack
// with its charts, values and credentials. Workflows hold only a bundle's ID.
package bundle

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"sync"

	"github.com/helmflow/helmflow/api"
)

const (
	// MaxSize is the limit of an encoded bundle.
	MaxSize = 64 << 20
	// ChunkSize is the size of the pieces in which an encoded bundle travels to
	// a worker. Sealed, one fits a Temporal payload and a Secret.
	ChunkSize = 512 << 10
	// MaxChunks is the number of chunks of the largest bundle.
	MaxChunks = MaxSize / ChunkSize
)

// Bundle is a decoded stack. It is shared between activities, and its releases
// share memory with each other: treat all of it as read-only.
type Bundle struct {
	Stack api.Stack

	indexed sync.Once
	index   map[string]int
	// size estimates the memory that a decoded bundle holds.
	size int
}

// Release finds a release by its NAMESPACE/NAME in constant time.
func (b *Bundle) Release(id string) (api.Release, bool) {
	b.indexed.Do(func() {
		b.index = make(map[string]int, len(b.Stack.Releases))
		for i, release := range b.Stack.Releases {
			b.index[release.ID()] = i
		}
	})
	i, ok := b.index[id]
	if !ok {
		return api.Release{}, false
	}
	return b.Stack.Releases[i], true
}

// ID names an encoded bundle by 32 hex digits. Equal bundles get equal IDs, but
// without the key an ID cannot confirm a guess at the content.
func ID(key, encoded []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte("bundle\x00"))
	mac.Write(encoded)
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// Stored names a bundle that a store has taken.
type Stored struct {
	ID string
	// Work is the ID that it would have without passwords and tokens, if it has any. A job that is retried has new ones.
	Work string
}

// Identify checks an encoded bundle and names it.
func Identify(key, encoded []byte) (Stored, error) {
	stored := Stored{ID: ID(key, encoded)}
	b, err := Decode(encoded)
	if err != nil {
		return stored, err
	}
	logins := loginsOf(&b.Stack)
	if len(logins) == 0 {
		return stored, nil
	}
	for _, access := range logins {
		access.Username, access.Password, access.Token = "", "", ""
	}
	encoded, err = Encode(b.Stack)
	stored.Work = ID(key, encoded)
	return stored, err
}

// loginsOf returns those of the repositories and the checks, unless none has a password or a token, which may run out.
func loginsOf(stack *api.Stack) (all []*api.Access) {
	soaks := []*api.Soak{stack.Soak}
	for i := range stack.Repositories {
		all = append(all, &stack.Repositories[i].Access)
	}
	for _, release := range stack.Releases {
		soaks = append(soaks, release.Soak)
	}
	for _, soak := range soaks {
		for i := 0; soak != nil && i < len(soak.Checks); i++ {
			all = append(all, &soak.Checks[i].Access)
		}
	}
	if !slices.ContainsFunc(all, func(a *api.Access) bool { return a.Password != "" || a.Token != "" }) {
		return nil
	}
	return all
}
