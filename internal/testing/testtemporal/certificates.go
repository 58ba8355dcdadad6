package testtemporal

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"
)

// CAFile is the authority that has signed the server's certificate and the client's.
func (s *Server) CAFile() string { return s.path("ca.pem") }

// ClientFiles are a certificate that the server accepts, and its key.
func (s *Server) ClientFiles() (certificate, key string) {
	return s.path("client.pem"), s.path("client.key")
}

func (s *Server) writeCertificates() error {
	authority := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	signer, err := s.issue("ca", authority, authority, nil)
	if err != nil {
		return err
	}
	_, serverErr := s.issue("server", &x509.Certificate{
		DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, authority, signer)
	_, clientErr := s.issue("client", &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, authority, signer)
	return errors.Join(serverErr, clientErr)
}

// issue writes NAME.pem and NAME.key. Without a signer the certificate signs itself.
func (s *Server) issue(name string, certificate, authority *x509.Certificate, signer *ecdsa.PrivateKey) (*ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if signer == nil {
		signer = key
	}
	certificate.Subject, certificate.NotBefore, certificate.NotAfter = pkix.Name{CommonName: name}, time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	der, certificateErr := x509.CreateCertificate(rand.Reader, certificate, authority, key.Public(), signer)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return key, errors.Join(certificateErr, keyErr,
		os.WriteFile(s.path(name+".pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600),
		os.WriteFile(s.path(name+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600),
	)
}
