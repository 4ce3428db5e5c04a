package s3

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sinkworker/sinkworker/internal/sched"
)

// share keeps this process to its part of the connections that a store allows one address. When
// a new one is turned away while others work, it gives up a quarter of them, which lets another
// process in. It then allows itself one more at each step of time.
type share struct {
	step time.Duration
	// front is held by the dial whose turn is next, which closed wakes.
	front  chan struct{}
	closed sched.Signal

	mu sync.Mutex
	// open counts the connections, those being dialed too. The store has answered on working
	// of them, and leaving will close after their request.
	open, working, leaving int
	// kept is how many were allowed at cutAt. There is no bound while it is 0.
	kept  int
	cutAt time.Time
	// alone is set from when a connection got no answer while none worked, until one works.
	alone atomic.Bool
}

func newShare(step time.Duration) *share {
	return &share{step: step, front: make(chan struct{}, 1), closed: sched.NewSignal()}
}

// allows needs the lock.
func (s *share) allows(connections int) bool {
	return s.kept == 0 || connections <= s.kept+int(time.Since(s.cutAt)/s.step)
}

// dial waits for room. Meanwhile net/http gives the request any connection that falls idle,
// and the dial is then dropped, since it would take room that nobody here needs.
func (s *share) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := s.awaitRoom(ctx); err != nil {
		return nil, err
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err == nil && s.alone.Load() {
		err = awaitAdmission(conn, s.step)
	}
	if err != nil {
		s.release(false)
		// The request may have found another connection, and never hear of this.
		s.turnedAway()
		return nil, err
	}
	return &sharedConn{Conn: conn, share: s}, nil
}

var errShutOut = errors.New("new connections are closed unheard, as by a store with too many, or a proxy whose store is down")

// awaitAdmission says nothing on conn for a while. A store that hangs up on that has no room for
// this process, which it would not show otherwise: one that is failing hangs up on requests too.
func awaitAdmission(conn net.Conn, wait time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(wait)) // It fails only once conn is closed.

	const reply = "HTTP/" // An answer to nothing, such as a 503, comes before a hang-up.
	said := make([]byte, len(reply))
	if _, err := io.ReadFull(conn, said); hungUp(err) || string(said) == reply {
		conn.Close()
		return errShutOut
	}
	return conn.SetReadDeadline(time.Time{})
}

func (s *share) awaitRoom(ctx context.Context) error {
	select {
	case s.front <- struct{}{}:
		defer func() { <-s.front }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for wantsConnection(ctx) {
		if s.take() {
			return nil
		}
		select {
		case <-s.closed:
		case <-time.After(s.step):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("the request needs no new connection any more")
}

func (s *share) take() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.allows(s.open + 1) {
		return false
	}
	s.open++
	return true
}

func (s *share) release(wasWorking bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	if wasWorking {
		s.working--
	}
	s.closed.Send()
}

// turnedAway notes that a new connection got no answer, and tells whether the store is
// crowded. If none works, it is down instead, and should not find a bound here on its return.
func (s *share) turnedAway() (crowded bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.working == 0 {
		s.kept = 0
		s.alone.Store(true)
		return false
	}
	s.kept, s.cutAt = max(s.open*3/4, 1), time.Now()
	return true
}

// leave tells whether a request should close its connection. If so, left must follow.
func (s *share) leave() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.allows(s.open - s.leaving) {
		return false
	}
	s.leaving++
	return true
}

func (s *share) left() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving--
}

type connState int

const (
	unanswered connState = iota
	answered
	released
)

// sharedConn keeps its share's counts.
type sharedConn struct {
	net.Conn
	share *share

	mu    sync.Mutex
	state connState
}

func (c *sharedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > 0 && c.state == unanswered {
		c.state = answered
		c.share.noteWorking()
	}
	return n, err
}

func (s *share) noteWorking() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.working++
	s.alone.Store(false)
}

func (c *sharedConn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state != released {
		c.share.release(c.state == answered)
		c.state = released
	}
	return c.Conn.Close()
}
