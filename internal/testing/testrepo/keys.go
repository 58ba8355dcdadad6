package testrepo

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

// identity is a self-signed certificate for loopback.
type identity struct {
	cert, key []byte
	pair      tls.Certificate
	pool      *x509.CertPool
}

func newIdentity(t testing.TB) identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "testrepo"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	id := identity{
		cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		pool: x509.NewCertPool(),
	}
	id.pair, err = tls.X509KeyPair(id.cert, id.key)
	must(t, err)
	id.pool.AddCert(id.pair.Leaf)
	return id
}

// Sign returns a provenance file for the chart, signed with a new key, and a
// keyring that holds that key.
func Sign(t testing.TB, chart *Chart) (provenance, keyring []byte) {
	t.Helper()
	signer, err := openpgp.NewEntity("testrepo", "", "", &packet.Config{Algorithm: packet.PubKeyAlgoECDSA, Curve: packet.CurveNistP256})
	must(t, err)
	var signed, public bytes.Buffer
	must(t, signer.Serialize(&public))
	text, err := clearsign.Encode(&signed, signer.PrivateKey, nil)
	must(t, err)
	_, err = fmt.Fprintf(text, "name: %s\nversion: %s\n\n...\nfiles:\n  %s: %s\n", chart.Name, chart.Version, chart.FileName(), chart.Digest)
	must(t, err)
	must(t, text.Close())
	return signed.Bytes(), public.Bytes()
}
