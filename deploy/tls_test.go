package deploy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/deploy/deploytest"
)

func TestMutualTLS(t *testing.T) {
	t.Parallel()
	for file, start := range map[string]func(*testing.T, string, ...string) *deploytest.Broker{
		"single.conf":  deploytest.StartSingle,
		"cluster.conf": deploytest.StartCluster,
	} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			configs := deploytest.Configs(t)
			uncommented := strings.ReplaceAll(deploytest.Read(t, "deploy/nats/"+file), "# include tls.conf", "include tls.conf")
			deploytest.Check(t, os.WriteFile(filepath.Join(configs, file), []byte(uncommented), 0o600))

			ca, otherCA := newCertificate(t, "authority", nil), newCertificate(t, "another authority", nil)
			server, user := newCertificate(t, "server", ca), newCertificate(t, "user", ca)
			b := start(t, configs,
				"BROKER_CA="+strconv.Quote(ca.certFile), "BROKER_CERT="+strconv.Quote(server.certFile), "BROKER_KEY="+strconv.Quote(server.keyFile))

			cert, key := "NATS_CERT="+user.certFile, "NATS_KEY="+user.keyFile
			wantRefusal(t, append(b.Env(worker), "NATS_CA="+otherCA.certFile, cert, key), "unknown authority")
			// How the refusal shows depends on when the server closes the connection.
			wantRefusal(t, append(b.Env(worker), "NATS_CA="+ca.certFile), "connecting to")

			b.StartWorker(t, "NATS_CA="+ca.certFile, cert, key)
			nc := b.Connect(t, extractor, nats.RootCAs(ca.certFile), nats.ClientCert(user.certFile, user.keyFile))
			extract(t, deploytest.NewClient(t, nc), run)
		})
	}
}

type certificate struct {
	template          *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// newCertificate returns one for both ends of a loopback connection or, without an
// issuer, an authority.
func newCertificate(t *testing.T, name string, issuer *certificate) *certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	deploytest.Check(t, err)
	c := &certificate{key: key, template: &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		IsCA:        issuer == nil, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = c
	}
	certDER, err := x509.CreateCertificate(rand.Reader, c.template, issuer.template, key.Public(), issuer.key)
	deploytest.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	deploytest.Check(t, err)
	c.certFile = writeTemp(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))
	c.keyFile = writeTemp(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return c
}
