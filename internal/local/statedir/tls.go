package statedir

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"
)

const serverName = "localhost"

// tlsConfig serves both ends of a connection: each presents the directory's one
// certificate and trusts no other, so only those who can read the directory get in.
func (d *Dir) tlsConfig() (*tls.Config, error) {
	var cert tls.Certificate
	err := d.locked(func() error {
		data, err := readIfExists(d.join(tlsFile))
		if err != nil {
			return err
		}
		if cert, err = tls.X509KeyPair(data, data); err == nil {
			return nil
		}
		if data, err = newCertificate(); err != nil {
			return err
		}
		if cert, err = tls.X509KeyPair(data, data); err != nil {
			return err
		}
		return replaceFile(d.join(tlsFile), data)
	})
	if err != nil {
		return nil, fmt.Errorf("certificate: %w", err)
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(cert.Leaf)
	return &tls.Config{
		Certificates: []tls.Certificate{cert},
		RootCAs:      trusted,
		ClientCAs:    trusted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ServerName:   serverName,
		MinVersion:   tls.VersionTLS13,
	}, nil
}

// newCertificate returns a self-signed certificate and its key as PEM. It is
// valid at any time: expiry would protect nothing, and a clock may be wrong.
func newCertificate() ([]byte, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "helmflow local mode"},
		DNSNames:    []string{serverName},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	return append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), nil
}
