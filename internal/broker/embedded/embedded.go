// Package embedded runs a real NATS JetStream server inside this process. It
// stands apart so that programs that only connect do not link the server.
package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

// Server is a running broker.
type Server struct {
	server *server.Server
	lock   *flock.Flock
}

// ErrInUse means that another server has the folder. Two would corrupt its streams.
var ErrInUse = errors.New("another embedded broker has the folder")

// Start runs a server that listens on addr, on any free port if that is 0, and
// keeps its streams in dir. It syncs every message before acknowledging it.
func Start(addr, dir string, log *slog.Logger) (*Server, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("%w %s", ErrInUse, dir)
	}
	s, err := start(addr, dir, log)
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	return &Server{s, lock}, nil
}

func start(addr, dir string, log *slog.Logger) (*server.Server, error) {
	host, portText, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	port, err := strconv.Atoi(portText)
	if err != nil {
		return nil, err
	}
	if port == 0 {
		port = server.RANDOM_PORT
	}
	s, err := server.NewServer(&server.Options{
		ServerName: "embedded", Host: host, Port: port, NoSigs: true,
		JetStream: true, StoreDir: dir, SyncAlways: true,
		// Without these the server would refuse RAW wherever less than its limit is free.
		JetStreamMaxStore: 1 << 50, JetStreamMaxMemory: 1 << 30,
	})
	if err != nil {
		return nil, err
	}
	logger := &logger{log: log.With("component", "nats-server")}
	s.SetLogger(logger, false, false)
	s.Start()

	const startTimeout = 5 * time.Minute // It reads every stream first.
	for deadline := time.Now().Add(startTimeout); !s.ReadyForConnections(50 * time.Millisecond); {
		if err = logger.failure(); err == nil && time.Now().After(deadline) {
			err = errors.New("it did not become ready")
		}
		if err != nil {
			s.Shutdown()
			return nil, fmt.Errorf("starting a NATS server on %s with its data in %s: %w", addr, dir, err)
		}
	}
	return s, nil
}

// URL returns the address to connect to.
func (s *Server) URL() string { return s.server.ClientURL() }

// Close stops the server and waits for it.
func (s *Server) Close() {
	s.server.Shutdown()
	s.server.WaitForShutdown()
	_ = s.lock.Unlock() // The end of the process would too.
}

// logger passes the server's log to slog, and keeps its first fatal error.
type logger struct {
	log   *slog.Logger
	mu    sync.Mutex
	fatal error
}

func (l *logger) Tracef(string, ...any)              {}
func (l *logger) Debugf(string, ...any)              {}
func (l *logger) Noticef(format string, args ...any) { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l *logger) Warnf(format string, args ...any)   { l.log.Warn(fmt.Sprintf(format, args...)) }
func (l *logger) Errorf(format string, args ...any)  { l.log.Error(fmt.Sprintf(format, args...)) }

func (l *logger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.fatal == nil {
		l.fatal = fmt.Errorf(format, args...)
	}
}

func (l *logger) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fatal
}
