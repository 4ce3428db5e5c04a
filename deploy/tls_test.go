package deploy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func mutualTLS(file string, nodes int) func(*testing.T, anyClient) {
	return func(t *testing.T, c anyClient) {
		uncommented := strings.ReplaceAll(rig.Read(t, "deploy/nats/"+file), "# include tls.conf", "include tls.conf")

		ca, otherCA := newCertificate(t, "authority", nil), newCertificate(t, "another authority", nil)
		server, user := newCertificate(t, "server", ca), newCertificate(t, "user", ca)
		r := rig.New(t, rig.Options{Nodes: nodes, Shipped: true, ServerFiles: map[string]string{file: uncommented}, ServerEnv: []string{
			"BROKER_CA=" + strconv.Quote(ca.certFile), "BROKER_CERT=" + strconv.Quote(server.certFile), "BROKER_KEY=" + strconv.Quote(server.keyFile),
		}})

		cert, key := "NATS_CERT="+user.certFile, "NATS_KEY="+user.keyFile
		wantRefusal(t, r, []string{"NATS_CA=" + otherCA.certFile, cert, key}, "unknown authority")
		// How the refusal shows depends on when the server closes the connection.
		wantRefusal(t, r, []string{"NATS_CA=" + ca.certFile}, "connecting to")

		r.StartWorker("NATS_CA="+ca.certFile, cert, key)
		wantFailure(t, c.write(t, oneRow, append(r.Broker.Env(extractor), "NATS_CA="+otherCA.certFile, cert, key)...), "certificate")
		rig.Check(t, c.write(t, workload{writers: 1, rows: 20, noise: 100_000}, append(r.Broker.Env(extractor), "NATS_CA="+ca.certFile, cert, key)...))
	}
}

func handshakeFirst(t *testing.T, c anyClient) {
	ca := newCertificate(t, "authority", nil)
	trust := "NATS_CA=" + ca.certFile
	r := rig.New(t, rig.Options{ServerConfig: newCertificate(t, "server", ca).config("handshake_first: true")})
	wantRefusal(t, r, []string{trust}, "set NATS_TLS_FIRST=true")
	wantRefusal(t, rig.New(t, rig.Options{}), []string{"NATS_TLS_FIRST=true"}, "unset NATS_TLS_FIRST")

	r.StartWorker(trust, "NATS_TLS_FIRST=true")
	rig.Check(t, c.write(t, oneRow, "NATS_URL="+r.Broker.URL(), trust, "NATS_TLS_FIRST=true"))
}

// A client that is told to use TLS does, or fails.
func optionalTLS(t *testing.T, c anyClient) {
	ca := newCertificate(t, "authority", nil)
	r := rig.New(t, rig.Options{ServerConfig: newCertificate(t, "server", ca).config("") + "\nallow_non_tls: true"})
	r.StartWorker()
	addr, trust := r.Broker.Nodes[0].Addr, "NATS_CA="+ca.certFile
	rig.Check(t, c.write(t, oneRow, "NATS_URL="+addr))
	rig.Check(t, c.write(t, oneRow, "NATS_URL=tls://"+addr, trust))
	wantFailure(t, c.write(t, oneRow, "NATS_URL=tls://"+addr), "certificate")
	wantFailure(t, c.write(t, oneRow, "NATS_URL="+rig.New(t, rig.Options{}).Broker.URL(), trust), "does not offer it")
}

func intermediateAuthority(t *testing.T, c anyClient) {
	intermediate := newCertificate(t, "intermediate authority", newCertificate(t, "authority", nil))
	r := rig.New(t, rig.Options{ServerConfig: newCertificate(t, "server", intermediate).config("")})
	trust := "NATS_CA=" + intermediate.certFile
	r.StartWorker(trust)
	rig.Check(t, c.write(t, oneRow, "NATS_URL="+r.Broker.URL(), trust))
}

func webSockets(t *testing.T, c anyClient) {
	ca := newCertificate(t, "authority", nil)
	for scheme, tls := range map[string]string{"ws": "no_tls: true", "wss": newCertificate(t, "server", ca).config("")} {
		addr := rig.FreeAddr(t)
		rig.New(t, rig.Options{ServerConfig: fmt.Sprintf("websocket {listen: %q, %s}", addr, tls)}).StartWorker()
		env := []string{"NATS_URL=" + scheme + "://" + addr + "/behind/a/proxy"}
		if scheme == "wss" {
			env = append(env, "NATS_CA="+ca.certFile)
		}
		rig.Check(t, c.write(t, workload{writers: 2, rows: 10, noise: 100_000}, env...))
		c.load(t, env...)
	}
}

type certificate struct {
	template          *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

// config returns a server's block tls, with more settings.
func (c *certificate) config(more string) string {
	return fmt.Sprintf("tls {cert_file: %q, key_file: %q, timeout: 30\n%s}", c.certFile, c.keyFile, more)
}

// newCertificate returns one for both ends of a loopback connection, which can sign others if it
// is named an authority. Like those of a plain `openssl req -x509`, it lists no uses of its key.
func newCertificate(t *testing.T, name string, issuer *certificate) *certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	c := &certificate{key: key, template: &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		IsCA:        strings.HasSuffix(name, "authority"), BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = c
	}
	certDER, err := x509.CreateCertificate(rand.Reader, c.template, issuer.template, key.Public(), issuer.key)
	rig.Check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Check(t, err)
	c.certFile = writeTemp(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}))
	c.keyFile = writeTemp(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return c
}
