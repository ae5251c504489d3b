package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Certs are the paths of PEM files: a CA's certificate, and two that it signed
// for 127.0.0.1 and localhost.
type Certs struct {
	CA                    string
	ServerCert, ServerKey string
	ClientCert, ClientKey string

	roots  *x509.CertPool
	client tls.Certificate
}

// Certificates makes a new CA and its certificates, which last as long as the test.
func Certificates(t testing.TB) *Certs {
	t.Helper()
	dir := t.TempDir()
	ca := issue(t, dir, "ca", nil)
	// A server is also a client: of its primary, and on the cluster's bus.
	server := issue(t, dir, "server", ca, x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth)
	client := issue(t, dir, "client", ca, x509.ExtKeyUsageClientAuth)

	c := &Certs{
		CA:         ca.certPath,
		ServerCert: server.certPath, ServerKey: server.keyPath,
		ClientCert: client.certPath, ClientKey: client.keyPath,
		roots:  x509.NewCertPool(),
		client: tls.Certificate{Certificate: [][]byte{client.cert.Raw}, PrivateKey: client.key},
	}
	c.roots.AddCert(ca.cert)
	return c
}

// Args returns the arguments, followed by more, with which Start and StartCluster
// speak only TLS on their ports. The servers demand a client certificate unless
// given "--tls-auth-clients", "no". Their Unix sockets stay plain, and from Redis
// 7.2 on a redirect given there names port 0.
func (c *Certs) Args(more ...string) []string {
	return append([]string{
		"--tls-cert-file", c.ServerCert, "--tls-key-file", c.ServerKey, "--tls-ca-cert-file", c.CA,
		"--tls-replication", "yes", "--tls-cluster", "yes",
	}, more...)
}

// ClientConfig returns settings that trust the CA and show the client certificate.
func (c *Certs) ClientConfig() *tls.Config {
	return &tls.Config{RootCAs: c.roots, Certificates: []tls.Certificate{c.client}}
}

// TryDial connects to host:port, over TLS unless config is nil. It may be called
// from any goroutine, and the caller closes the connection.
func TryDial(t testing.TB, addr string, config *tls.Config) (*Conn, error) {
	if config == nil {
		return dial(t, addr)
	}
	socket, err := tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", addr, config)
	if err != nil {
		return nil, err
	}
	return newConn(t, socket), nil
}

type identity struct {
	cert              *x509.Certificate
	key               *ecdsa.PrivateKey
	certPath, keyPath string
}

// issue writes a certificate and its key. With no signer it is a CA's.
func issue(t testing.TB, dir, name string, signer *identity, usage ...x509.ExtKeyUsage) *identity {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("making the %s certificate: %v", name, err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: usage, BasicConstraintsValid: true,
	}
	if signer == nil {
		template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
		signer = &identity{cert: template, key: key}
	} else {
		template.DNSNames, template.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	}
	certBytes, err := x509.CreateCertificate(rand.Reader, template, signer.cert, key.Public(), signer.key)
	check(err)
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	check(err)

	id := &identity{key: key, certPath: filepath.Join(dir, name+".crt"), keyPath: filepath.Join(dir, name+".key")}
	id.cert, err = x509.ParseCertificate(certBytes)
	check(err)
	check(os.WriteFile(id.certPath, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certBytes}), 0o600))
	check(os.WriteFile(id.keyPath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes}), 0o600))
	return id
}
