package deploy_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// credentials is one way to log in.
type credentials struct {
	// users takes the place of users.conf.
	users string
	// right and wrong are variables.
	right, wrong []string
}

func withCredentials(issue func(*testing.T) credentials) func(*testing.T, anyClient) {
	return func(t *testing.T, c anyClient) {
		login := issue(t)
		r := rig.New(t, rig.Options{
			Shipped: true, ServerFiles: map[string]string{"users.conf": login.users},
			Env: []string{"NATS_USER=", "NATS_PASSWORD="},
		})
		url := "NATS_URL=" + r.Broker.URL()
		wantRefusal(t, r, login.wrong, "refuses the credentials")
		wantFailure(t, c.write(t, oneRow, append(login.wrong, url)...), "refuses the credentials")

		w := r.StartWorker(login.right...)
		rig.Check(t, c.write(t, oneRow, append(login.right, url)...))
		wantNoSecret(t, w.Log())
	}
}

func wantFailure(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, want an error with %q", err, why)
	}
	wantNoSecret(t, err.Error())
}

// wantRefusal checks that a worker with env fails at once, and says why.
func wantRefusal(t *testing.T, r *rig.Rig, env []string, why string) {
	t.Helper()
	process := r.Launch(testbed.Command{Args: []string{"run"}, Env: env})
	process.WantRefusal(why)
	wantNoSecret(t, process.Log())
}

// wantNoSecret relies on every password and token of these tests ending in "Secret".
func wantNoSecret(t *testing.T, log string) {
	t.Helper()
	if strings.Contains(log, "Secret") {
		t.Errorf("a secret is shown in:\n%s", log)
	}
}

func password(*testing.T) credentials {
	return credentials{
		users: "authorization {user: someone, password: rightSecret}",
		right: []string{"NATS_USER=someone", "NATS_PASSWORD=rightSecret"},
		wrong: []string{"NATS_USER=someone", "NATS_PASSWORD=wrongSecret"},
	}
}

func token(*testing.T) credentials {
	return credentials{
		users: "authorization {token: rightSecret}",
		right: []string{"NATS_TOKEN=rightSecret"},
		wrong: []string{"NATS_TOKEN=wrongSecret"},
	}
}

func tokenAsUser(t *testing.T) credentials {
	return credentials{users: token(t).users, right: []string{"NATS_USER=rightSecret"}, wrong: []string{"NATS_USER=wrongSecret"}}
}

func nkey(t *testing.T) credentials {
	user := newIdentity(t, nkeys.PrefixByteUser)
	file := writeTemp(t, user.seed)
	return credentials{
		users: fmt.Sprintf("authorization {users: [{nkey: %s}]}", user.public),
		right: []string{"NATS_NKEY=" + file},
		wrong: []string{"NATS_NKEY=" + writeTemp(t, newIdentity(t, nkeys.PrefixByteUser).seed)},
	}
}

func credsFile(t *testing.T) credentials {
	return signedAccount(t, jwt.OperatorLimits{JetStreamLimits: jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, MemoryStorage: jwt.NoLimit}})
}

// signedAccount has the server trust an operator, which has signed the user's account
// with the limits on JetStream that are given.
func signedAccount(t *testing.T, limits jwt.OperatorLimits) credentials {
	operator := newIdentity(t, nkeys.PrefixByteOperator)
	system, account := newIdentity(t, nkeys.PrefixByteAccount), newIdentity(t, nkeys.PrefixByteAccount)
	withJetStream := jwt.NewAccountClaims(account.public)
	withJetStream.Limits.JetStreamLimits, withJetStream.Limits.JetStreamTieredLimits = limits.JetStreamLimits, limits.JetStreamTieredLimits

	userOf := func(account identity) string {
		user := newIdentity(t, nkeys.PrefixByteUser)
		creds, err := jwt.FormatUserConfig(account.sign(t, jwt.NewUserClaims(user.public)), user.seed)
		rig.Check(t, err)
		return writeTemp(t, bytes.ReplaceAll(creds, []byte("\n"), []byte("\r\n"))) // As Windows saves it.
	}
	file := userOf(account)
	return credentials{
		users: fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {%s: %q, %s: %q}",
			operator.sign(t, jwt.NewOperatorClaims(operator.public)), system.public,
			system.public, operator.sign(t, jwt.NewAccountClaims(system.public)),
			account.public, operator.sign(t, withJetStream)),
		right: []string{"NATS_CREDS=" + file},
		wrong: []string{"NATS_CREDS=" + userOf(newIdentity(t, nkeys.PrefixByteAccount))},
	}
}

type identity struct {
	pair   nkeys.KeyPair
	public string
	seed   []byte
}

func newIdentity(t *testing.T, kind nkeys.PrefixByte) identity {
	t.Helper()
	pair, err := nkeys.CreatePair(kind)
	rig.Check(t, err)
	public, publicErr := pair.PublicKey()
	seed, seedErr := pair.Seed()
	rig.Check(t, errors.Join(publicErr, seedErr))
	return identity{pair, public, seed}
}

func (i identity) sign(t *testing.T, claims jwt.Claims) string {
	t.Helper()
	signed, err := claims.Encode(i.pair)
	rig.Check(t, err)
	return signed
}

// writeTemp returns the path of a new file.
func writeTemp(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	rig.Check(t, os.WriteFile(path, content, 0o600))
	return path
}
