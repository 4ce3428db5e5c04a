package deploytest

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sinkworker/sinkworker/client"
	"github.com/sinkworker/sinkworker/internal/testbed"
)

// User is one of those in users.conf.
type User string

// The users, and the one as which servers reach each other.
const (
	ExtractorUser User = "extractor"
	LoaderUser    User = "loader"
	WorkerUser    User = "worker"
	AdminUser     User = "admin"
	routeUser     User = "route"
)

// Password returns the user's password in tests.
func (u User) Password() string { return string(u) + "Secret" }

// Passwords returns the variables that give servers every password.
func Passwords() []string {
	var env []string
	for _, u := range []User{ExtractorUser, LoaderUser, WorkerUser, AdminUser, routeUser} {
		env = append(env, strings.ToUpper(string(u))+"_PASSWORD="+u.Password())
	}
	return env
}

// Server says how to start one nats-server.
type Server struct {
	// Config is the path of its file.
	Config string
	// Listen and Monitor are the addresses that Config and Env give it.
	Listen, Monitor string
	Env             []string
}

// NewServer returns a server with the variables that single.conf needs, and env.
func NewServer(t *testing.T, config string, env ...string) Server {
	t.Helper()
	s := Server{Config: config, Listen: FreeAddr(t), Monitor: FreeAddr(t)}
	s.Env = slices.Concat(Passwords(), []string{
		"BROKER_LISTEN=" + s.Listen,
		"BROKER_MONITOR=" + s.Monitor,
		"BROKER_STORE_DIR=" + strconv.Quote(t.TempDir()),
		"BROKER_MAX_STORE=16GB",
	}, env)
	return s
}

// Configs returns a folder with a copy of deploy/nats. Reading the files here
// tells Go's test cache that the test depends on them.
func Configs(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	Check(t, os.CopyFS(dir, os.DirFS(Path(t, "deploy/nats"))))
	return dir
}

// Broker is one running server, or a cluster.
type Broker struct {
	// URLs and Processes have an entry for each server.
	URLs      []string
	Processes []*testbed.Process
}

// StartSingle starts single.conf from the folder configs.
func StartSingle(t *testing.T, configs string, env ...string) *Broker {
	t.Helper()
	return StartBroker(t, NewServer(t, filepath.Join(configs, "single.conf"), env...))
}

// StartCluster starts cluster.conf from the folder configs, three times.
func StartCluster(t *testing.T, configs string, env ...string) *Broker {
	t.Helper()
	addrs := []string{FreeAddr(t), FreeAddr(t), FreeAddr(t)}
	var routes []string
	for _, addr := range addrs {
		routes = append(routes, fmt.Sprintf(`"nats://%s:%s@%s"`, routeUser, routeUser.Password(), addr))
	}
	var servers []Server
	for i, addr := range addrs {
		server := NewServer(t, filepath.Join(configs, "cluster.conf"), env...)
		server.Env = append(server.Env,
			fmt.Sprint("BROKER_NAME=nats-", i+1), "BROKER_ROUTE_LISTEN="+addr, "BROKER_ROUTES=["+strings.Join(routes, ",")+"]")
		servers = append(servers, server)
	}
	return StartBroker(t, servers...)
}

// StartBroker returns once all the servers are healthy.
func StartBroker(t *testing.T, servers ...Server) *Broker {
	t.Helper()
	binary, err := testbed.BrokerBinary()
	Check(t, err)
	b := new(Broker)
	for _, s := range servers {
		b.URLs = append(b.URLs, "nats://"+s.Listen)
		b.Processes = append(b.Processes, Start(t, testbed.Command{Path: binary, Args: []string{"--config", s.Config}, Env: s.Env}))
	}
	for i, s := range servers {
		AwaitServing(t, b.Processes[i], "http://"+s.Monitor+"/healthz")
	}
	return b
}

// URL returns the value for NATS_URL.
func (b *Broker) URL() string { return strings.Join(b.URLs, ",") }

// Env returns the variables with which a program connects as user.
func (b *Broker) Env(user User) []string {
	return []string{"NATS_URL=" + b.URL(), "NATS_USER=" + string(user), "NATS_PASSWORD=" + user.Password()}
}

// Connect returns a connection as user.
func (b *Broker) Connect(t *testing.T, user User, opts ...nats.Option) *nats.Conn {
	t.Helper()
	nc, err := nats.Connect(b.URL(), append(opts, nats.UserInfo(string(user), user.Password()))...)
	Check(t, err)
	t.Cleanup(nc.Close)
	return nc
}

// NewClient returns a client that uses nc and logs nothing.
func NewClient(t *testing.T, nc *nats.Conn, opts ...client.Option) *client.Client {
	t.Helper()
	c, err := client.New(nc, append(opts, client.WithLogger(slog.New(slog.DiscardHandler)))...)
	Check(t, err)
	return c
}
