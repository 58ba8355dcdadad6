// Package proof signs requests, and finds out who has signed one.
package proof

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

// Signed is a statement with an SSH key's signature, or with an ID token. Only a seal around both binds a token to
// its statement.
type Signed struct {
	Statement []byte         `json:"statement"`
	Key       []byte         `json:"key,omitempty"`
	Signature *ssh.Signature `json:"signature,omitempty"`
	Token     string         `json:"token,omitempty"`
}

// toSign is what OpenSSH's PROTOCOL.sshsig has a key sign. Its namespace keeps signatures for logins and for Git apart from these.
func toSign(statement []byte) []byte {
	hash := sha512.Sum512(statement)
	fields := struct{ Namespace, Reserved, Algorithm, Hash string }{"helmflow", "", "sha512", string(hash[:])}
	return append([]byte("SSHSIG"), ssh.Marshal(fields)...)
}

// Signer has a key, or else the means to get tokens.
type Signer struct {
	Key   ssh.Signer
	Token func(ctx context.Context, cluster string) (string, error)
}

// Sign signs a statement for a cluster.
func (s Signer) Sign(ctx context.Context, cluster string, statement []byte) (signed Signed, err error) {
	signed.Statement = statement
	if s.Key == nil {
		signed.Token, err = s.Token(ctx, cluster)
		return signed, err
	}
	signed.Key = s.Key.PublicKey().Marshal()
	if chooser, chooses := s.Key.(ssh.AlgorithmSigner); chooses && s.Key.PublicKey().Type() == ssh.KeyAlgoRSA {
		signed.Signature, err = chooser.SignWithAlgorithm(rand.Reader, toSign(statement), ssh.KeyAlgoRSASHA512)
	} else {
		signed.Signature, err = s.Key.Sign(rand.Reader, toSign(statement))
	}
	return signed, err
}

// ErrNoIdentity is Find's error where there is nothing to sign with.
var ErrNoIdentity = errors.New("give --identity an SSH key, set HELMFLOW_ID_TOKEN, or give the GitHub job the permission id-token: write")

// Find returns the signer of a key's file, if that is named, and else that of the environment's tokens.
func Find(keyFile string) (signer Signer, err error) {
	token := strings.TrimSpace(os.Getenv("HELMFLOW_ID_TOKEN"))
	switch {
	case keyFile != "":
		if signer.Key, err = readKey(keyFile); err != nil {
			err = fmt.Errorf("the identity %s: %w", keyFile, err)
		}
	case token != "":
		signer.Token = func(context.Context, string) (string, error) { return token, nil }
	case os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL") != "":
		signer.Token = askGitHub
	default:
		err = ErrNoIdentity
	}
	return signer, err
}

// readKey takes from the agent a key whose file has only the public half, or a passphrase.
func readKey(path string) (ssh.Signer, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if public, _, _, _, err := ssh.ParseAuthorizedKey(text); err == nil {
		return fromAgent(public)
	}
	private, err := ssh.ParsePrivateKey(text)
	if locked, is := errors.AsType[*ssh.PassphraseMissingError](err); is && locked.PublicKey != nil {
		return fromAgent(locked.PublicKey)
	} else if err != nil {
		return nil, fmt.Errorf("it is no SSH key that can be read (%w); name its .pub file, and add it to the agent with ssh-add", err)
	}
	return private, nil
}

func fromAgent(public ssh.PublicKey) (ssh.Signer, error) {
	connection, err := net.Dial("unix", os.Getenv("SSH_AUTH_SOCK")) // It serves for as long as the program runs.
	if err != nil {
		return nil, errors.New("its private half must be in an SSH agent, and SSH_AUTH_SOCK leads to none")
	}
	keys, err := agent.NewClient(connection).Signers()
	for _, key := range keys {
		if bytes.Equal(key.PublicKey().Marshal(), public.Marshal()) {
			return key, nil
		}
	}
	return nil, errors.Join(errors.New("the SSH agent does not have it: add it with ssh-add"), err, connection.Close())
}

// Audience is that of the tokens which are made for a cluster, so that its workers cannot use them on another.
func Audience(cluster string) string { return "helmflow-" + cluster }

func askGitHub(ctx context.Context, cluster string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	address := os.Getenv("ACTIONS_ID_TOKEN_REQUEST_URL") + "&audience=" + url.QueryEscape(Audience(cluster))
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return "", errors.New("ACTIONS_ID_TOKEN_REQUEST_URL is no address")
	}
	request.Header.Set("Authorization", "Bearer "+os.Getenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN"))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", fmt.Errorf("ask GitHub for the job's token: %w", err)
	}
	defer response.Body.Close()
	var answer struct{ Value string }
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer) != nil || answer.Value == "" {
		return "", fmt.Errorf("GitHub has given the job no token, with the status %s", response.Status)
	}
	return answer.Value, nil
}
